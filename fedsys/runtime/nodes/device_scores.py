"""Evaluation by the devices, for a server that has no test data: both ends of it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from flwr.app import Message
from torch import Tensor

from fedsys.data import Images
from fedsys.evaluation.clients import client_metrics
from fedsys.evaluation.metrics import from_confusion
from fedsys.evaluation.scoring import judge
from fedsys.runtime.messages import metrics_in
from fedsys.tasks import alarms
from fedsys.updates import Rejected, checks

log = logging.getLogger("fedsys")
TEST, VALIDATION, NOISELESS = "", "validation_", "noiseless_"
"""What the names of each tally begin with. The last is of validation images, with no channel."""


def tally(logits: Tensor, images: Images, prefix: str) -> dict[str, Any]:
    """All that leaves a device: a loss, and counts."""
    scores = judge(logits, images)
    counts = {"loss": scores["loss"], "confusion": np.ravel(scores["confusion"]).tolist()}
    if logits.shape[1] == 2:
        histogram = alarms.histogram(alarms.scores_of(logits), images.labels)
        counts["histogram"] = histogram.ravel().tolist()
    return {prefix + name: value for name, value in counts.items()}


class Tally(NamedTuple):
    total_loss: float
    confusion: np.ndarray
    histogram: np.ndarray
    """Of the alarm's scores. All zeros unless there are two classes."""

    @classmethod
    def read(cls, reply: Message, classes: int, prefix: str) -> Self:
        metrics = metrics_in(reply)
        confusion = confusion_in(metrics, f"{prefix}confusion", classes)
        loss = checks.checked_metrics({"loss": metrics.get(f"{prefix}loss", "missing")})["loss"]
        histogram = np.zeros((2, len(alarms.EDGES) + 1))
        if classes == 2:
            counts = np.array(metrics.get(f"{prefix}histogram", []), float)
            sound = counts.shape == (histogram.size,) and (counts >= 0).all()
            if not sound or (counts.reshape(2, -1).sum(1) != confusion.sum(1)).any():
                raise Rejected("its histogram of scores makes no sense")
            histogram = counts.reshape(2, -1)
        return cls(loss * int(confusion.sum()), confusion, histogram)

    @property
    def loss(self) -> float:
        return self.total_loss / int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / int(self.confusion.sum())


def confusion_in(metrics: Mapping[str, Any], name: str, classes: int) -> np.ndarray:
    counts = np.array(metrics.get(name, []), float)
    if not counts.size:
        raise Rejected("it has too few images to hold any out")
    if counts.shape != (classes**2,) or not (counts >= 0).all():
        raise Rejected("its confusion matrix makes no sense")
    checks.checked_count(float(counts.round().sum()), checks.MAX_EXAMPLES)
    return counts.round().astype(np.int64).reshape(classes, classes)


def pooled_scores(
    answers: dict[int, Message], classes: int, false_alarms: float = alarms.FALSE_ALARMS
) -> dict[str, Any]:
    """The metrics of all their held-out images together. Empty if no device could score any."""
    tallies: dict[str, dict[int, Tally]] = {TEST: {}, VALIDATION: {}, NOISELESS: {}}
    for client in sorted(answers):
        try:
            tallies[TEST][client] = Tally.read(answers[client], classes, TEST)
        except Rejected as reason:
            log.warning("No score from client %d: %s", client, reason)
        for prefix in (VALIDATION, NOISELESS):
            with suppress(Rejected):  # as a rule, it has none
                tallies[prefix][client] = Tally.read(answers[client], classes, prefix)
    test, validation, noiseless = (_summed(list(own.values())) for own in tallies.values())
    if not test:
        return {}
    metrics = {"loss": test.loss, "scored_by": len(tallies[TEST])} | from_confusion(test.confusion)
    metrics |= alarms.from_counts(test.histogram)
    metrics |= client_metrics({client: own.accuracy for client, own in tallies[TEST].items()})
    if validation:
        metrics |= {"validation_accuracy": validation.accuracy, "validation_loss": validation.loss}
        threshold = alarms.chosen_edge(validation.histogram, false_alarms)
        if threshold is not None:
            metrics |= alarms.at_edge(test.histogram, threshold)
    if noiseless:
        metrics[alarms.NOISELESS_THRESHOLD] = alarms.chosen_edge(noiseless.histogram, false_alarms)
    return metrics


def _summed(tallies: list[Tally]) -> Tally | None:
    return Tally._make(map(sum, zip(*tallies, strict=True))) if tallies else None
