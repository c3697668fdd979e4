"""FedAdam and FedYogi (Reddi et al., arXiv 2003.00295, Algorithm 2)."""

from abc import abstractmethod
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fedsys.round.optimizer import ServerOptimizer


class Adaptive(ServerOptimizer):
    """m ← β₁·m + (1 - β₁)·Δ;  x ← x + η·m/(√v + τ), from m = v = 0, with no bias correction."""

    lr: float = Field(0.01, gt=0, le=1e30)
    """η, the server's learning rate."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """β₁, the decay of the mean aggregate."""
    beta2: float = Field(0.99, ge=0, lt=1)
    """β₂, the decay of the mean squared aggregate."""
    tau: PositiveFloat = 1e-3
    """τ. Where the aggregate is smaller than this, the step shrinks with it."""

    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        m = self.state.setdefault("m", torch.zeros_like(aggregate))
        v = self.state.setdefault("v", torch.zeros_like(aggregate))
        m.lerp_(aggregate, 1 - self.beta1)
        v += (1 - self.beta2) * self.pull(v, aggregate.square())
        return self.lr * m / (v.sqrt() + self.tau)

    @abstractmethod
    def pull(self, v: Tensor, squares: Tensor) -> Tensor:
        """How v moves towards Δ², before the factor 1 - β₂."""


class FedAdam(Adaptive):
    """FedAdam: Adam on the server, with the aggregate for its gradient."""

    name: Literal["adam"] = "adam"

    def pull(self, v: Tensor, squares: Tensor) -> Tensor:
        return squares - v  # v ← β₂·v + (1 - β₂)·Δ²


class FedYogi(Adaptive):
    """FedYogi: as FedAdam, but its steps grow more slowly when the aggregate falls."""

    name: Literal["yogi"] = "yogi"

    def pull(self, v: Tensor, squares: Tensor) -> Tensor:
        return -squares * (v - squares).sign()  # v ← v - (1 - β₂)·Δ²·sign(v - Δ²)
