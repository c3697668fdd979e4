"""The processes of a real device: Flower's SuperNode, and a worker that stays warm."""
