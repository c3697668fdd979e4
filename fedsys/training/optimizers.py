"""Stochastic gradient descent, with its momentum in one flat vector that is easy to keep."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.training.settings import Training


class SGD:
    """v ← m·v + g + d·w;  w ← w - η·v

    The same steps as torch.optim.SGD, but for the weights outside the flat mask `trained`: no
    gradient, decay or old momentum moves those. Weights past the mask's end are trained.
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        training: Training,
        rate: float,
        velocity: Tensor | None = None,
        trained: Tensor | None = None,
    ) -> None:
        self.weights, self.training, self.rate = weights, training, rate
        sizes, device = [weight.numel() for weight in weights], weights[0].device
        self.velocity = (
            weights[0].new_zeros(sum(sizes)) if velocity is None else velocity.to(device)
        )
        self._velocities = self.velocity.split(sizes)
        self._frozen: Sequence[Tensor | None] = [None] * len(weights)
        if trained is not None:
            frozen = F.pad(~trained.to(device), (0, sum(sizes) - len(trained)))
            self.velocity.masked_fill_(frozen, 0)
            self._frozen = frozen.split(sizes)

    @torch.no_grad()
    def step(self) -> None:
        for weight, velocity, frozen in zip(
            self.weights, self._velocities, self._frozen, strict=True
        ):
            step, weight.grad = weight.grad, None
            if step is None:
                continue
            if self.training.weight_decay:
                step.add_(weight, alpha=self.training.weight_decay)
            if frozen is not None:
                step.masked_fill_(frozen.view_as(weight), 0)
            if self.training.momentum:
                step = velocity.view_as(weight).mul_(self.training.momentum).add_(step)
            weight.sub_(step, alpha=self.rate)
