"""Observers, which score a model on held-out samples. Start at view.py."""

from fedsys.evaluation.scoring import Metric

__all__ = ["Metric"]
