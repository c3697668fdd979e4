"""What the server does with the aggregate."""

from abc import abstractmethod
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fedsys.parts.context import Part

QUINTIC = (3.4445, -4.7750, 2.0315)
"""Muon's coefficients, with which Jordan et al. trade precision for few iterations."""
ITERATIONS = 5
TINY = 1e-15  # its square is still a float32


class ServerOptimizer(Part):
    """It steps the weights alone. Normalisation statistics are averaged beside them.

    For example:

        >>> class Decayed(ServerOptimizer):
        ...     def step(self, aggregate, weights):
        ...         return aggregate - 0.001 * weights
        >>> settings = {"server_optimizer.name": Decayed}  # for fedsys.run
    """

    name: str

    @abstractmethod
    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        """What to add to the global `weights`, given the aggregate Δ of the clients' updates."""


class ServerSGD(ServerOptimizer):
    """Adds the aggregate to the model: x ← x + η·Δ."""

    name: Literal["sgd"] = "sgd"
    lr: float = Field(1.0, gt=0, le=1e30)
    """η, the server's learning rate."""

    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        return self.lr * aggregate


class Adaptive(ServerOptimizer):
    """m ← β₁·m + (1 - β₁)·Δ;  x ← x + η·m/(√v + τ), from m = v = 0, with no bias correction.

    From Reddi et al., arXiv 2003.00295, Algorithm 2.
    """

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
    """FedAdam: Adam on the server, with the aggregate for its gradient.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(server_optimizer=FedAdam(lr=0.01))
    """

    name: Literal["adam"] = "adam"

    def pull(self, v: Tensor, squares: Tensor) -> Tensor:
        return squares - v  # v ← β₂·v + (1 - β₂)·Δ²


class FedYogi(Adaptive):
    """FedYogi: as FedAdam, but its steps grow more slowly when the aggregate falls.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(server_optimizer=FedYogi(lr=0.01))
    """

    name: Literal["yogi"] = "yogi"

    def pull(self, v: Tensor, squares: Tensor) -> Tensor:
        return -squares * (v - squares).sign()  # v ← v - (1 - β₂)·Δ²·sign(v - Δ²)


class Muon(ServerOptimizer):
    """m ← β·m + Δ;  S = Δ + β·m = U·Σ·Vᵀ;  W ← W + η·‖W‖·U·Vᵀ/‖U·Vᵀ‖, for each hidden layer W.

    The first and last layers, biases and scales take S as it is. η follows `train.schedule`.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(server_optimizer=Muon(lr=0.1))
    """

    name: Literal["muon"] = "muon"
    lr: float = Field(0.1, gt=0, le=1)
    """η, the length of a hidden layer's step, as a share of the length of its weights."""
    beta1: float = Field(0.7, ge=0, lt=1)
    """β₁, the decay of the mean aggregate."""

    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        m = self.state.setdefault("m", torch.zeros_like(aggregate))
        step = aggregate + self.beta1 * m.mul_(self.beta1).add_(aggregate)
        names = self.layout.weights
        shapes = self.layout.shapes
        sizes = self.layout.sizes
        pieces = (flat.split(sizes) for flat in (step, aggregate, weights))
        for name, shape, own, news, layer in zip(names, shapes, *pieces, strict=True):
            if name in self.layout.inner_layers:
                direction = orthogonalise(own.view(shape[0], -1)).flatten()
                # Old momentum alone must not move a layer that every client has frozen.
                length = self.lr * self.schedule * layer.norm() * news.any()
                own.copy_(direction * length / direction.norm().clamp_min(TINY))
        return step


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values taken to about 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / matrix.norm().clamp_min(TINY)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
