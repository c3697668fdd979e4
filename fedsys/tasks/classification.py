"""Each sample is of one class."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.tasks import alarms
from fedsys.tasks.base import Objective, Tally


class Classification(Objective):
    """One class for each sample. With two, the ranking of the second is judged too.

    For example:

        >>> logits = torch.tensor([[2.0, 0.0], [0.0, 1.0]])
        >>> Classification().judge(logits, torch.tensor([0, 0]))["accuracy"]
        0.5
    """

    name: Literal["classification"] = "classification"
    targets = "classes"
    headline = "accuracy"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets)

    def compute_loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        if smoothing:
            return F.cross_entropy(outputs, targets, label_smoothing=smoothing)
        return super().compute_loss(outputs, targets)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        labels = targets.numpy()
        tally = {"confusion": count_confusion(labels, outputs.argmax(1).numpy(), outputs.shape[1])}
        if outputs.shape[1] == 2:
            tally["histogram"] = alarms.histogram(alarms.compute_leads(outputs), labels)
        return {name: torch.from_numpy(counts) for name, counts in tally.items()}

    def scores(self, tally: Tally) -> dict[str, Any]:
        scores = score_confusion(tally["confusion"].round().long().numpy())
        if "histogram" in tally:
            scores |= alarms.from_counts(tally["histogram"].numpy())
        return scores

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        scores = super().judge(outputs, targets)
        if outputs.shape[1] == 2:  # the samples' own ranks are finer than a histogram's
            scores |= alarms.ranking(alarms.compute_leads(outputs), targets.numpy())
        return scores

    def check_tally(self, tally: Tally, outputs: int) -> None:
        confusion = tally.get("confusion", torch.zeros(0))
        fits = confusion.shape == (outputs, outputs) and confusion.round().sum() == tally["count"]
        if not fits or (confusion < 0).any():
            raise Rejected("its confusion matrix makes no sense")
        if outputs == 2 or "histogram" in tally:
            counts = tally.get("histogram", torch.zeros(0))
            is_whole = counts.shape == (2, len(alarms.EDGES) + 1) and outputs == 2
            if not is_whole or (counts < 0).any() or (counts.sum(1) != confusion.sum(1)).any():
                raise Rejected("its histogram of scores makes no sense")

    def compare(self, new: Tally, live: Tally) -> tuple[bool, str]:
        """Accuracy alone would favour a model that never raises a rare alarm, and the mean of the
        classes' recalls alone one that raises it too often. So neither may fall.
        """
        both = [tally["confusion"].numpy() for tally in (new, live)]
        present = both[0].sum(1) > 0
        if present.sum() < 2:
            return False, "the held-out samples are all of one class, which shows nothing."
        accuracy = [own.trace() / own.sum() for own in both]
        recall = [(own.diagonal()[present] / own.sum(1)[present]).mean() for own in both]
        figures = (
            f"on {both[0].sum():,.0f} held-out samples"
            + ", at any alarm's threshold," * (len(present) == 2)
            + f" its accuracy is {accuracy[0]:.1%} against "
            f"{accuracy[1]:.1%}, and its balanced accuracy {recall[0]:.1%} against {recall[1]:.1%}."
        )
        return accuracy[0] >= accuracy[1] and recall[0] >= recall[1] - 1e-12, figures

    def agree(self, outputs: Tensor, others: Tensor) -> Tensor:
        return outputs.argmax(1) == others.argmax(1)

    def answer(self, output: Tensor, names: Sequence[str]) -> list[str]:
        return [names[int(output.argmax())], f"{output.softmax(0).max():.4f}"]


def count_confusion(labels: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    """It has a row for each true class."""
    return np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, classes)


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
