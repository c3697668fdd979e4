"""Muon on the server: each hidden layer steps equally far along all directions of its aggregate."""

from typing import TYPE_CHECKING, Literal

import torch
from pydantic import Field
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.round.optimizer import ServerOptimizer

QUINTIC = (3.4445, -4.7750, 2.0315)
"""Jordan et al.'s coefficients, which trade the last digits of precision for few iterations."""
ITERATIONS = 5
TINY = 1e-15  # its square is still a float32


class Muon(ServerOptimizer):
    """m ← β·m + Δ;  S = Δ + β·m = U·Σ·Vᵀ;  W ← W + η·‖W‖·U·Vᵀ/‖U·Vᵀ‖, for each hidden layer W.

    The first and last layers, biases and scales take S as it is. η follows `train.schedule`.
    """

    name: Literal["muon"] = "muon"
    lr: float = Field(0.1, gt=0, le=1)
    """η, the length of a hidden layer's step, as a share of the length of its weights."""
    beta1: float = Field(0.7, ge=0, lt=1)
    """β₁, the decay of the mean aggregate."""

    if TYPE_CHECKING:  # the round lends them

        @property
        def layout(self) -> Layout: ...

        @property
        def schedule(self) -> float: ...

    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        m = self.state.setdefault("m", torch.zeros_like(aggregate))
        step = aggregate + self.beta1 * m.mul_(self.beta1).add_(aggregate)
        names = self.layout.weights
        shapes = self.layout.shapes
        sizes = self.layout.sizes
        pieces = (flat.split(sizes) for flat in (step, aggregate, weights))
        for name, shape, own, news, layer in zip(names, shapes, *pieces, strict=True):
            if name in self.layout.inner_layers:
                direction = orthogonalised(own.view(shape[0], -1)).flatten()
                # Old momentum alone must not move a layer that every client has frozen.
                length = self.lr * self.schedule * layer.norm() * news.any()
                own.copy_(direction * length / direction.norm().clamp_min(TINY))
        return step


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values taken to about 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / matrix.norm().clamp_min(TINY)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
