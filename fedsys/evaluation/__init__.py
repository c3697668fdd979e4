"""Scores a model on held-out images."""
