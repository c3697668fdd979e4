"""What an operator asks of a two-class model, whose second class is the alarm."""

import math

import numpy as np
from torch import Tensor

FALSE_ALARMS = 0.01
THRESHOLD = "alarm_threshold"
EDGES = np.sinh(np.linspace(-4, 4, 399))
"""Devices count their scores between these, which are finest around 0, and send only the counts."""


def scores_of(logits: Tensor) -> np.ndarray:
    """The lead of the alarm's logit. Unlike a probability, it does not round to 1."""
    return (logits[:, 1].double() - logits[:, 0].double()).numpy(force=True)


def ranking(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    levels, places = np.unique(scores, return_inverse=True)
    return from_counts(_counts(places, labels, len(levels)))


def histogram(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return _counts(np.searchsorted(EDGES, scores), labels, len(EDGES) + 1)


def from_counts(counts: np.ndarray) -> dict[str, float]:
    """From 2 x L counts of each class at each level of the score, which rises. Both must occur."""
    if not counts.sum(1).all():
        return {}
    above = np.pad(counts[:, ::-1].cumsum(1), ((0, 0), (1, 0)))
    false_alarms, recall = above / above[:, -1:]  # the ROC curve, from (0, 0) to (1, 1)
    return {
        "roc_auc": float(np.diff(false_alarms) @ (recall[1:] + recall[:-1]) / 2),
        "recall_at_1pct_false_alarms": float(recall[false_alarms <= FALSE_ALARMS].max()),
    }


def chosen_threshold(scores: np.ndarray, labels: np.ndarray, false_alarms: float) -> float | None:
    """With the most recall for that share of false alarms at most, or None if that is no recall.

    It lies midway in the gap below the weakest alarm that it catches, so that a model which tells
    the classes well apart does not raise false alarms for nothing.
    """
    quiet = np.sort(scores[labels == 0])[::-1]
    alarms = scores[labels == 1]
    if not len(quiet) or not len(alarms) or not np.isfinite(scores).all():
        return None
    highest_silenced = quiet[min(math.floor(false_alarms * len(quiet) + 1e-9), len(quiet) - 1)]
    caught = alarms[alarms > highest_silenced]
    if not len(caught):
        return None
    return float(caught.min() + quiet[quiet < caught.min()].max()) / 2


def at_threshold(scores: np.ndarray, labels: np.ndarray, threshold: float) -> dict[str, float]:
    """0/0 counts as 0."""
    raised = scores > threshold
    real = labels == 1
    hits = int((raised & real).sum())
    false = int((raised & ~real).sum())
    return {
        THRESHOLD: threshold,
        "alarm_recall": hits / max(int(real.sum()), 1),
        "alarm_precision": hits / max(hits + false, 1),
        "false_alarms": false / max(int((~real).sum()), 1),
    }


def _counts(places: np.ndarray, labels: np.ndarray, levels: int) -> np.ndarray:
    return np.bincount(labels * levels + places, minlength=2 * levels).reshape(2, levels)
