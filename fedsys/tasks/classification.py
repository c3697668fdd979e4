"""Each sample is of one class."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.tasks import alarms
from fedsys.tasks.base import Objective, Tally
from fedsys.updates.replies import LARGEST, MAX_EXAMPLES, check_count


class Classification(Objective):
    """With two classes, it also judges how well the scores rank the second above the first."""

    name: Literal["classification"] = "classification"
    headline = "accuracy"

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(outputs, targets, label_smoothing=smoothing)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        labels = targets.numpy()
        tally = {
            "loss": np.array(float(self.loss(outputs, targets)) * len(labels)),
            "confusion": count_confusion(labels, outputs.argmax(1).numpy(), outputs.shape[1]),
        }
        if outputs.shape[1] == 2:
            tally["histogram"] = alarms.histogram(alarms.compute_leads(outputs), labels)
        return tally

    def read_tally(self, sent: Mapping[str, Any], outputs: int) -> Tally:
        confusion = read_confusion(sent.get("confusion", []), outputs)
        loss = np.array(sent.get("loss", []), float)
        if loss.shape != (1,) or not abs(loss[0]) <= LARGEST * confusion.sum():
            raise Rejected("its loss is not a finite number")
        tally = {"loss": loss.reshape(()), "confusion": confusion}
        if outputs == 2:
            counts = np.array(sent.get("histogram", []), float)
            sound = counts.shape == (2 * (len(alarms.EDGES) + 1),) and (counts >= 0).all()
            if not sound or (counts.reshape(2, -1).sum(1) != confusion.sum(1)).any():
                raise Rejected("its histogram of scores makes no sense")
            tally["histogram"] = counts.reshape(2, -1)
        return tally

    def scores(self, tally: Tally) -> dict[str, Any]:
        confusion = tally["confusion"]
        scores = {"loss": float(tally["loss"]) / int(confusion.sum())} | score_confusion(confusion)
        return scores | alarms.from_counts(tally["histogram"]) if "histogram" in tally else scores

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        scores = super().judge(outputs, targets)
        if outputs.shape[1] == 2:  # the samples' own ranks are finer than a histogram's
            scores |= alarms.ranking(alarms.compute_leads(outputs), targets.numpy())
        return scores


def count_confusion(labels: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    """It has a row for each true class."""
    return np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, classes)


def read_confusion(sent: Any, classes: int) -> np.ndarray:
    counts = np.array(sent, float)
    if not counts.size:
        raise Rejected("it has too few images to hold any out")
    if counts.shape != (classes**2,) or not (counts >= 0).all():
        raise Rejected("its confusion matrix makes no sense")
    check_count(float(counts.round().sum()), MAX_EXAMPLES)
    return counts.round().astype(np.int64).reshape(classes, classes)


def score_confusion(confusion: np.ndarray) -> dict[str, Any]:
    """With two classes, the second is the positive one. With more, each metric is the mean of
    one class against the rest, over the classes that have images. 0/0 counts as 0.
    """
    hits = confusion.diagonal()
    actual = confusion.sum(1)
    predicted = confusion.sum(0)
    negatives = actual.sum() - actual
    counted = [1] if len(confusion) == 2 else np.flatnonzero(actual)

    def mean_ratio(part: np.ndarray, whole: np.ndarray) -> float:
        return float((part / np.maximum(whole, 1))[counted].mean())

    return {
        "accuracy": int(hits.sum()) / int(actual.sum()),
        "precision": mean_ratio(hits, predicted),
        "recall": mean_ratio(hits, actual),
        "specificity": mean_ratio(negatives - (predicted - hits), negatives),
        "f1": mean_ratio(2 * hits, actual + predicted),
        "confusion": confusion.tolist(),
    }
