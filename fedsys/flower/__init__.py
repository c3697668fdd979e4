"""A round as Flower's messages, and as a Flower strategy."""
