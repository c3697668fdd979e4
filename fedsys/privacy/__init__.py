"""Differential privacy for a sample or a client, secure sums, and the means to test them."""
