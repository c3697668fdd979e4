"""Each pixel is of one class."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fedsys.data.images import VOID
from fedsys.errors import Rejected
from fedsys.tasks.base import Objective, Tally, add_tallies
from fedsys.tasks.classification import count_confusion


class Segmentation(Objective):
    """A class for each pixel of a picture. Class 0 is the background.

    For example:

        >>> logits = torch.tensor([[[[0.0, 0.0]], [[1.0, 1.0]]]])  # both pixels are class 1
        >>> Segmentation().judge(logits, torch.tensor([[[0, 1]]]))["iou"]
        0.5
    """

    name: Literal["segmentation"] = "segmentation"
    dice: float = Field(0.0, ge=0, le=1e30)
    """The weight of a soft Dice loss beside the cross-entropy. It helps where objects are small."""
    targets = "masks"
    headline = "iou"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean cross-entropy of a picture's pixels, and the soft Dice loss of its classes:

        1 - (2·Σ p·y + 1)/(Σ p + Σ y + 1), for each but the background.
        """
        outputs, targets = outputs.contiguous(), targets.long()  # torch's softmax is faster so
        known = targets != VOID
        logs = outputs.log_softmax(1)
        losses = F.nll_loss(logs, targets, ignore_index=VOID, reduction="none").sum((1, 2))
        losses = losses / known.sum((1, 2)).clamp_min(1)
        if not self.dice:
            return losses
        p = logs[:, 1:].exp() * known[:, None]
        y = targets[:, None] == torch.arange(1, outputs.shape[1], device=p.device)[:, None, None]
        overlaps = (2 * (p * y).sum((2, 3)) + 1) / ((p + y).sum((2, 3)) + 1)
        return losses + self.dice * (1 - overlaps.mean(1))

    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        true, given = (own.flatten().long().numpy() for own in (targets, outputs.argmax(1)))
        pixels = count_confusion(true[true != VOID], given[true != VOID], outputs.shape[1])
        return {"pixels": torch.from_numpy(pixels)}

    def scores(self, tally: Tally) -> dict[str, Any]:
        """Intersection over union, of all pixels together. `iou` leaves out the background."""
        pixels = tally["pixels"]
        hits = pixels.diagonal()
        ious = hits / (pixels.sum(0) + pixels.sum(1) - hits)
        each = {f"iou/{label}": iou for label, iou in enumerate(ious) if not iou.isnan()}
        return {"iou": ious[1:].nanmean(), "pixel_accuracy": hits.sum() / pixels.sum()} | each

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """A few pictures at a time, as the loss makes copies of their logits."""
        parts = map(self.add_up, outputs.split(32), targets.split(32))
        return self.report(add_tallies(list(parts)))

    def check_tally(self, tally: Tally, outputs: int) -> None:
        pixels = tally.get("pixels", torch.zeros(0))
        if pixels.shape != (outputs, outputs) or (pixels < 0).any():
            raise Rejected("its counts of pixels make no sense")

    def agree(self, outputs: Tensor, others: Tensor) -> Tensor:
        return (outputs.argmax(1) == others.argmax(1)).float().mean((1, 2)) >= 0.99

    def answer(self, output: Tensor, names: Sequence[str]) -> list[str]:
        """The share of the picture that each class but the background covers."""
        given = output.argmax(0)
        return [f"{(given == label).float().mean():.4f}" for label in range(1, len(names))]
