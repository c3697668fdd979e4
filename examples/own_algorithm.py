"""A client algorithm of your own, with state. In this folder:

fedsys run quickstart algorithm.name=own_algorithm:FedDyn algorithm.alpha=0.05 train.momentum=0
"""

import torch
from pydantic import Field
from torch import Tensor

from fedsys.training import Algorithm, LocalRound


class FedDyn(Algorithm):
    """Each client remembers how far it has pulled away so far, and leans against that."""

    alpha: float = Field(0.01, gt=0)
    """The strength of the pull towards the global model."""

    def begin(self, local: LocalRound) -> None:
        self.state.setdefault("drift", torch.zeros_like(local.start))

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        return gradient + self.alpha * (local.update + self.state["drift"])

    def finish(self, local: LocalRound) -> None:
        self.state["drift"] += local.update
        local.update = local.update + self.state["drift"]
