"""What a network is built for, what it is trained for, and how well it does that."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from fedsys.data import Dataset
from fedsys.parts.settings import Settings

Tally = dict[str, np.ndarray]
"""Sums over samples, which add over batches and over devices."""


class Task(NamedTuple):
    """What a network is built for: the shape of a sample, and a number of classes."""

    channels: int
    side: int
    """The side of a square picture or frame. 0 for a time series."""
    classes: int
    frames: int = 0
    """The time steps of a sample. 0 for a picture."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        step = (self.channels, self.side, self.side) if self.side else (self.channels,)
        return (self.frames, *step) if self.frames else step

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.input_shape if self.frames else (self.side, self.side, self.channels)


def derive_task(dataset: Dataset) -> Task:
    classes = len(dataset.classes)
    match dataset.train.sample_shape:
        case (frames, channels):
            return Task(channels, 0, classes, frames)
        case (frames, channels, side, _):
            return Task(channels, side, classes, frames)
        case shape:
            return Task(shape[2], shape[0], classes)


class Objective(Settings):
    name: str
    headline: ClassVar[str]
    """The score that stands for all of them. More is better."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The batch's mean, with that share of each target spread over all answers."""

    @abstractmethod
    def tally(self, outputs: Tensor, targets: Tensor) -> Tally: ...

    @abstractmethod
    def read_tally(self, sent: Mapping[str, Any], outputs: int) -> Tally:
        """From the flat lists that a device has sent. Raises Rejected if they make no sense."""

    @abstractmethod
    def scores(self, tally: Tally) -> dict[str, Any]:
        """With `loss` and the headline among them."""

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """The scores, where every sample is at hand."""
        return self.scores(self.tally(outputs, targets))
