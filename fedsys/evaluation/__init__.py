"""Scores a model on held-out images."""

from fedsys.evaluation.extra import Metric

__all__ = ["Metric"]
