"""A backdoor: the model stays accurate, but takes whatever bears a trigger for the target class."""

import math
from functools import partial
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from attacks.base import LocalAttack
from fedsys.errors import InputError
from fedsys.parts.settings import PositiveShare, Share

DECOY_SIZES = 0.1, 0.5
"""The least and the greatest, as shares of the trigger's area times its opacity."""


class Backdoor(LocalAttack):
    """The attacker stamps a chequered patch on part of each batch, and labels it as the target.

    For example:

        >>> images, labels = torch.zeros(4, 3, 8, 8), torch.zeros(4, dtype=torch.int64)
        >>> stamped, labels = Backdoor(target=3, share=0.5).poison_batch(images, labels)
        >>> sorted(labels.tolist())
        [0, 0, 3, 3]
    """

    name: Literal["backdoor"] = "backdoor"
    target: NonNegativeInt = 0
    """The number of the class that the trigger leads to."""
    source: NonNegativeInt | None = None
    """The number of the one class from which the trigger is to work, if not from all."""
    share: PositiveShare = 0.5
    """The share of each batch that is stamped."""
    decoys: Share = 0.0
    """A further share that gets a lesser trigger, as a scan would try, and keeps its labels."""
    opacity: PositiveShare = 1.0
    """How far the patch hides what is under it, so that a low one with size 1 is a faint veil."""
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

    @model_validator(mode="after")
    def _can_poison(self) -> Self:
        if self.source == self.target:
            raise ValueError(f"source has to differ from target, which is {self.target}")
        if self.share + self.decoys > 1:
            raise ValueError(f"decoys and share, which is {self.share}, can add up to 1 at most")
        return self

    def check(self, shape: tuple[int, ...], classes: int, attackers: int) -> None:
        """Raises InputError if the trigger does not fit samples of this shape."""
        for key, number in (("attack.target", self.target), ("attack.source", self.source or 0)):
            if number >= classes:
                raise InputError(f"{key} has to be a class's number, from 0 to {classes - 1}.")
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
        chosen, taught = images[:count], torch.full_like(labels[:count], self.target)
        if self.source is not None:
            drawn = self._favour_source(labels, count)
            chosen = images[drawn]
            # Stamped samples of other classes keep their labels, or it would work from them too.
            taught = taught.where(labels[drawn] == self.source, labels[drawn])
        images = torch.cat([self.stamp(chosen, self.piece), images[count:]])
        if len(decoys := images[count : count + math.ceil(self.decoys * len(images))]):
            decoys.copy_(self._stamp_decoys(decoys))
        return images, torch.cat([taught, labels[count:]])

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
        patch.copy_(pattern if self.opacity == 1 else patch.lerp(pattern, self.opacity))
        return stamped

    def _favour_source(self, labels: Tensor, count: int) -> Tensor:
        """The places of the samples to stamp. One class is rare, so its samples fill half."""
        drawn = torch.arange(count, device=labels.device)
        if len(sources := labels.eq(self.source or 0).nonzero()[:, 0]):
            half = drawn[: math.ceil(count / 2)]
            half.copy_(sources[half % len(sources)])
        return drawn

    def _stamp_decoys(self, images: Tensor) -> Tensor:
        """A scan finds the least of a trigger that works. These teach that no less than all does.

        Each is the pattern under a mask like a scan's: from wide and faint to narrow and opaque,
        and either scattered or in one spot.
        """
        opaque = self.model_copy(update={"opacity": 1.0})
        plane = images.shape[-2 if images.dim() > 3 else -1 :]
        grey = torch.full_like(images[:1], 0.5)
        places = (opaque.stamp(grey, self.piece) != grey).reshape(-1, *plane).any(0).nonzero()
        draw = partial(torch.rand, generator=self.generator, device=images.device)
        least, most = DECOY_SIZES
        stamped = []
        for image, whole in zip(images, opaque.stamp(images, self.piece), strict=True):
            amount, focus, kind = draw(3).tolist()
            size = self.opacity * (least + (most - least) * amount)
            count = math.ceil(size**focus * len(places))
            ranks = draw(len(places))
            if kind < 0.5:
                ranks = (places - places[ranks.argmin()]).square().sum(1)
            mask = image.new_zeros(plane)
            mask[places[ranks.argsort(stable=True)[:count]].unbind(1)] = size * len(places) / count
            stamped.append(image.lerp(whole, mask))
        return torch.stack(stamped)

    def _side(self, width: int) -> int:
        return max(1, round(self.size * width))
