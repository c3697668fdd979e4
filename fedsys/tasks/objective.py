"""What a network is trained for, and how well it does that."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from fedsys.parts.settings import Settings

Tally = dict[str, np.ndarray]
"""Sums over samples, which add over batches and over devices."""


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
