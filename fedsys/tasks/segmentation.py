"""Each pixel is of one class."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.tasks.base import Objective, Tally
from fedsys.tasks.classification import count_confusion


class Segmentation(Objective):
    """A class for each pixel of a picture. Class 0 is the background."""

    name: Literal["segmentation"] = "segmentation"
    targets = "masks"
    headline = "iou"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets.long(), reduction="none").mean((1, 2))

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        true, given = (own.flatten().long().numpy() for own in (targets, outputs.argmax(1)))
        return {"pixels": torch.from_numpy(count_confusion(true, given, outputs.shape[1]))}

    def scores(self, tally: Tally) -> dict[str, Any]:
        """Intersection over union, of all pixels together. `iou` leaves out the background."""
        pixels = tally["pixels"]
        hits = pixels.diagonal()
        ious = hits / (pixels.sum(0) + pixels.sum(1) - hits)
        each = {f"iou/{label}": iou for label, iou in enumerate(ious) if not iou.isnan()}
        return {"iou": ious[1:].nanmean(), "pixel_accuracy": hits.sum() / pixels.sum()} | each

    def agree(self, outputs: Tensor, others: Tensor) -> Tensor:
        return (outputs.argmax(1) == others.argmax(1)).float().mean((1, 2)) >= 0.99

    def answer(self, output: Tensor, names: Sequence[str]) -> list[str]:
        """The share of the picture that each class but the background covers."""
        given = output.argmax(0)
        return [f"{(given == label).float().mean():.4f}" for label in range(1, len(names))]
