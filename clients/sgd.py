"""Stochastic gradient descent, with its momentum in one flat vector that is easy to keep."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clients.training import Training


class SGD:
    """v ← m·v + g + d·w;  w ← w - η·v

    The same steps as torch.optim.SGD, whose first use costs a new process seconds of imports.
    """

    def __init__(
        self, weights: Sequence[Tensor], training: Training, rate: float, velocity: Tensor | None
    ) -> None:
        self.weights, self.training, self.rate = weights, training, rate
        sizes = [weight.numel() for weight in weights]
        self.velocity = weights[0].new_zeros(sum(sizes)) if velocity is None else velocity
        self.velocity = self.velocity.to(weights[0].device)
        self._velocities = self.velocity.split(sizes)

    @torch.no_grad()
    def step(self) -> None:
        for weight, velocity in zip(self.weights, self._velocities, strict=True):
            step, weight.grad = weight.grad, None
            if step is None:
                continue
            if self.training.weight_decay:
                step.add_(weight, alpha=self.training.weight_decay)
            if self.training.momentum:
                step = velocity.view_as(weight).mul_(self.training.momentum).add_(step)
            weight.sub_(step, alpha=self.rate)
