"""Each sample has one number, or several."""

from typing import Any, Literal

import torch
from torch import Tensor

from fedsys.tasks.base import Objective, Tally

POINTS = 200


class Regression(Objective):
    """Numbers to predict, by their mean squared error.

    For example:

        >>> answers, targets = torch.tensor([[1.0], [2.0]]), torch.tensor([[1.0], [3.0]])
        >>> Regression().judge(answers, targets)["mean_absolute_error"]
        0.5
    """

    name: Literal["regression"] = "regression"
    targets = "numbers"
    headline = "r2"
    standardises = True

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        y = targets.double()
        errors = outputs.double() - y
        sums = {"y": y, "y2": y.square(), "squared": errors.square(), "absolute": errors.abs()}
        return {name: values.sum(0) for name, values in sums.items()}

    def scores(self, tally: Tally) -> dict[str, Any]:
        """R² = 1 - Σ (ŷ - y)² / Σ (y - ȳ)². With several targets, each score is their mean."""
        count = tally["count"]
        spread = tally["y2"] - tally["y"].square() / count
        varies = spread > 1e-12 * tally["y2"]  # more than rounding leaves
        return {
            "r2": (1 - tally["squared"] / spread)[varies].mean(),
            "root_mean_squared_error": (tally["squared"] / count).sqrt().mean(),
            "mean_absolute_error": (tally["absolute"] / count).mean(),
        }

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """With the first target and its prediction for some samples, for the report's figure."""
        points = torch.stack([targets[:, 0], outputs[:, 0]], 1)[:: -(-len(targets) // POINTS)]
        return super().judge(outputs, targets) | {"predictions": points.nan_to_num().tolist()}
