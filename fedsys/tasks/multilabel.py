"""Each sample has any number of labels."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.tasks import alarms
from fedsys.tasks.base import Objective, Tally


class Multilabel(Objective):
    """Several labels for each sample, each with a logit of its own.

    For example:

        >>> logits, labels = torch.tensor([[2.0, -1.0], [-1.0, -1.0]]), torch.eye(2)
        >>> Multilabel().judge(logits, labels)["exact_match"]
        0.5
    """

    name: Literal["multilabel"] = "multilabel"
    targets = "labels"
    headline = "mean_average_precision"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets, reduction="none").mean(1)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        pairs = zip(outputs.T.numpy(), targets.T.long().numpy(), strict=True)
        given, true = outputs > 0, targets.bool()
        return {
            "histograms": torch.from_numpy(np.stack([alarms.histogram(*pair) for pair in pairs])),
            "hits": (given & true).sum(),
            "errors": (given != true).sum(),
            "exact": (given == true).all(1).sum(),
        }

    def scores(self, tally: Tally) -> dict[str, Any]:
        """A label is given where its logit is over 0. F1 is over all labels together."""
        return _score_rankings(list(tally["histograms"].numpy())) | {
            "f1": 2 * tally["hits"] / (2 * tally["hits"] + tally["errors"]).clamp_min(1),
            "exact_match": tally["exact"] / tally["count"],
        }

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """The samples' own ranks are finer than a histogram's."""
        pairs = zip(outputs.T.numpy(), targets.T.long().numpy(), strict=True)
        exact = _score_rankings([alarms.count_by_level(*pair) for pair in pairs])
        return super().judge(outputs, targets) | exact

    def agree(self, outputs: Tensor, others: Tensor) -> Tensor:
        return ((outputs > 0) == (others > 0)).all(1)

    def answer(self, output: Tensor, names: Sequence[str]) -> list[str]:
        """The labels that it gives, and then each label's probability."""
        given = [name for name, logit in zip(names, output, strict=True) if logit > 0]
        return [",".join(given), *(f"{share:.4f}" for share in output.sigmoid().tolist())]


def _score_rankings(counts: list[np.ndarray]) -> dict[str, Any]:
    """AP = Σ (R_n - R_(n-1))·P_n down the levels of the logit, for each label that occurs."""
    precisions = {}
    for label, (absent, present) in enumerate(own[:, ::-1] for own in counts):
        if present.any():
            precision = present.cumsum() / np.maximum((absent + present).cumsum(), 1)
            precisions[f"average_precision/{label}"] = float(present @ precision / present.sum())
    mean = sum(precisions.values()) / len(precisions) if precisions else None
    return {"mean_average_precision": mean} | precisions
