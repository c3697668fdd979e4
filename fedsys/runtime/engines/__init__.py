"""Ways to simulate an experiment. Both run the same round loop and the same clients."""
