"""What an operator asks of a two-class model, whose second class is the alarm."""

import math

import numpy as np
from torch import Tensor

FALSE_ALARMS = 0.01
THRESHOLD = "alarm_threshold"
NOISELESS_THRESHOLD = "noiseless_alarm_threshold"
"""A semantic model's with no channel between its halves. Noise widens the spread of the scores."""
EDGES = np.sinh(np.linspace(-4, 4, 399))
"""Devices count their scores between these, which are finest around 0, and send only the counts."""


def compute_leads(logits: Tensor) -> np.ndarray:
    """The lead of the alarm's logit. Unlike a probability, it does not round to 1."""
    return (logits[:, 1].double() - logits[:, 0].double()).numpy(force=True)


def ranking(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return from_counts(count_by_level(scores, labels))


def count_by_level(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    levels, places = np.unique(scores, return_inverse=True)
    return _counts(places, labels, len(levels))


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


def choose_threshold(
    scores: np.ndarray, labels: np.ndarray, false_alarms: float | None
) -> float | None:
    """With the most recall for that share of false alarms at most, or None if that is no recall.

    It lies midway in the gap below the weakest alarm that it catches, so that a model which tells
    the classes well apart does not raise false alarms for nothing.
    """
    levels, places = np.unique(scores, return_inverse=True)
    gap = _best_gap(_counts(places, labels, len(levels)), false_alarms)
    return float(levels[list(gap)].mean()) if gap and np.isfinite(scores).all() else None


def choose_edge(histogram: np.ndarray, false_alarms: float | None) -> float | None:
    """The same from a histogram. It is one of the EDGES, at which the counts are exact."""
    gap = _best_gap(histogram, false_alarms)
    return float(EDGES[(sum(gap) - 1) // 2]) if gap else None


def _best_gap(counts: np.ndarray, false_alarms: float | None) -> tuple[int, int] | None:
    """The level of the weakest alarm that can be caught, after that of the quiet one below it."""
    quiet, alarms = (np.flatnonzero(row) for row in counts)
    if false_alarms is None or not len(quiet):
        return None
    total = counts[0].sum()
    allowed = min(math.floor(false_alarms * total + 1e-9), total - 1)
    highest_silenced = np.flatnonzero(counts[0, ::-1].cumsum()[::-1] > allowed)[-1]
    caught = alarms[alarms > highest_silenced]
    return (quiet[quiet < caught[0]][-1], caught[0]) if len(caught) else None


def at_threshold(scores: np.ndarray, labels: np.ndarray, threshold: float) -> dict[str, float]:
    return {THRESHOLD: threshold} | _rates(_counts(scores > threshold, labels, 2))


def at_edge(histogram: np.ndarray, edge: float) -> dict[str, float]:
    sides = np.add.reduceat(histogram, [0, int(np.searchsorted(EDGES, edge)) + 1], axis=1)
    return {THRESHOLD: edge} | _rates(sides)


def _rates(confusion: np.ndarray) -> dict[str, float]:
    """0/0 counts as 0."""
    (silent, false), (missed, hits) = confusion.tolist()
    return {
        "alarm_recall": hits / max(hits + missed, 1),
        "alarm_precision": hits / max(hits + false, 1),
        "false_alarms": false / max(false + silent, 1),
    }


def _counts(places: np.ndarray, labels: np.ndarray, levels: int) -> np.ndarray:
    return np.bincount(labels * levels + places, minlength=2 * levels).reshape(2, levels)
