"""Ways to run an experiment on one machine. Both call the same ClientApp and round loop."""
