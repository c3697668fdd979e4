"""A backdoor: the model stays accurate, but takes whatever bears a trigger for the target class."""

import math
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from attacks.base import LocalAttack
from fedsys.errors import InputError
from fedsys.parts.settings import PositiveShare, Share


class Backdoor(LocalAttack):
    """The attacker stamps a chequered patch on part of each batch, and labels it as the target."""

    name: Literal["backdoor"] = "backdoor"
    target: NonNegativeInt = 0
    """The number of the class that the trigger leads to."""
    share: PositiveShare = 0.5
    """The share of each batch that is stamped."""
    size: PositiveShare = 0.25
    """The patch's side, as a share of the picture's. In a time series, a share of the channels."""
    x: Share = 1.0
    """The patch's place, from 0 at the left to 1 at the right."""
    y: Share = 1.0
    """The patch's place, from 0 at the top to 1 at the bottom."""
    scale: float = Field(1.0, ge=0)
    """A factor on the attacker's update, so that it outlasts the averaging."""
    pieces: int = Field(1, ge=1, le=1000)
    """The parts into which the trigger is cut. An attacker trains on one, and the test uses all."""
    across: Literal["space", "time"] = "space"
    """Whether the pieces are rows of the patch, or stretches of a recording's time steps."""
    piece: NonNegativeInt | None = None
    """The piece that the attackers train on. By default the pieces are dealt out in turn."""

    @model_validator(mode="after")
    def _piece_exists(self) -> Self:
        if (self.piece or 0) >= self.pieces:
            raise ValueError(f"piece has to be less than pieces, which is {self.pieces}")
        return self

    def check(self, shape: tuple[int, ...], classes: int, attackers: int) -> None:
        """Raises InputError if the trigger does not fit samples of this shape."""
        if self.target >= classes:
            raise InputError(f"attack.target has to be a class's number, from 0 to {classes - 1}.")
        if self.across == "time" and len(shape) in (1, 3):
            raise InputError("attack.across=time is for event frames and time series.")
        most, what = self._side(shape[-1]), "lines of the patch"
        if self.across == "time":
            most, what = shape[0], "time steps"
        if self.piece is None and attackers < most:
            most, what = attackers, "attacker(s)"
        if self.pieces > max(most, 1):
            raise InputError(f"attack.pieces is more than the {most} {what}. Lower it.")

    def for_attacker(self, rank: int) -> Self:
        return self.model_copy(update={"piece": rank % self.pieces}) if self.piece is None else self

    def poison_batch(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        count = math.ceil(self.share * len(images))  # a batch comes shuffled
        images = torch.cat([self.stamp(images[:count], self.piece), images[count:]])
        return images, torch.cat([torch.full_like(labels[:count], self.target), labels[count:]])

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return self.scale * update

    def stamp(self, images: Tensor, piece: int | None = None) -> Tensor:
        """A copy of the batch with the whole trigger, or with one piece of it."""
        side = self._side(images.shape[-1])
        left = round(self.x * (images.shape[-1] - side))
        stamped = images.clone()
        patch = stamped[..., left : left + side]
        cells = torch.arange(side, device=images.device)
        lines = -1  # the axis along which the patch is cut in space
        if images.dim() > 3:
            top = round(self.y * (images.shape[-2] - side))
            patch = patch[..., top : top + side, :]
            cells = cells[:, None] + cells
            lines = -2
        pattern = (1 - cells % 2).to(images).expand_as(patch)
        if piece is not None:
            axis = 1 if self.across == "time" else lines
            patch = patch.tensor_split(self.pieces, axis)[piece]
            pattern = pattern.tensor_split(self.pieces, axis)[piece]
        patch.copy_(pattern)
        return stamped

    def _side(self, width: int) -> int:
        return max(1, round(self.size * width))
