"""Evaluation by the devices, for a server that has no test data."""

import logging
from typing import Any

import numpy as np
from flwr.app import Message

from fedsys.evaluation import alarms
from fedsys.evaluation.clients import client_metrics
from fedsys.evaluation.metrics import from_confusion
from fedsys.runtime.messages import metrics_in
from fedsys.updates import Rejected, checks

log = logging.getLogger("fedsys")


def pooled_scores(answers: dict[int, Message], classes: int) -> dict[str, Any]:
    """The metrics of all their held-out images together. Empty if no device could score any."""
    confusion = np.zeros((classes, classes), np.int64)
    histogram = np.zeros((2, len(alarms.EDGES) + 1))
    total_loss = 0.0
    accuracies = {}
    for client in sorted(answers):
        try:
            counts, loss = _read(answers[client], classes)
            if classes == 2:
                histogram += _histogram(answers[client], counts)
        except Rejected as reason:
            log.warning("No score from client %d: %s", client, reason)
        else:
            confusion += counts
            total_loss += loss * int(counts.sum())
            accuracies[client] = int(counts.trace()) / int(counts.sum())
    if not accuracies:
        return {}
    loss = total_loss / int(confusion.sum())
    metrics = {"loss": loss, "scored_by": len(accuracies)} | from_confusion(confusion)
    return metrics | alarms.from_counts(histogram) | client_metrics(accuracies)


def _read(reply: Message, classes: int) -> tuple[np.ndarray, float]:
    metrics = metrics_in(reply)
    counts = np.array(metrics.get("confusion", []), float)
    reported = checks.checked_metrics(metrics)
    if not counts.size:
        raise Rejected("it has too few images to hold any out")
    if counts.shape != (classes**2,) or not (counts >= 0).all() or "loss" not in reported:
        raise Rejected("its confusion matrix or its loss makes no sense")
    checks.checked_count(float(counts.round().sum()), checks.MAX_EXAMPLES)
    return counts.round().astype(np.int64).reshape(classes, classes), reported["loss"]


def _histogram(reply: Message, confusion: np.ndarray) -> np.ndarray:
    """Its counts of each class by score, which have to add up to those of its confusion matrix."""
    counts = np.array(metrics_in(reply).get("histogram", []), float)
    sound = counts.shape == (2 * len(alarms.EDGES) + 2,) and (counts >= 0).all()
    if not sound or (counts.reshape(2, -1).sum(1) != confusion.sum(1)).any():
        raise Rejected("its histogram of scores makes no sense")
    return counts.reshape(2, -1)
