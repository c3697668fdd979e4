"""A client's optimisers, with their memory in flat vectors that are easy to keep."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.parts.layout import widen
from fedsys.parts.state import State
from fedsys.training.settings import Training

EPSILON = 1e-8


class Optimizer(ABC):
    """It keeps its memory in the client's `state`, and changes it in place.

    No gradient, decay or old momentum moves a weight outside the flat mask `trained`. Weights past
    the mask's end are trained.
    """

    def __init__(
        self,
        weights: Sequence[Tensor],
        training: Training,
        rate: float,
        state: State,
        trained: Tensor | None = None,
    ) -> None:
        self.weights = weights
        self.training = training
        self.rate = rate
        self.state = state
        self.sizes = [weight.numel() for weight in weights]
        self.frozen: Sequence[Tensor | None] = [None] * len(weights)
        if trained is not None:
            self.frozen = self._shaped(F.pad(~trained, (0, sum(self.sizes) - len(trained))))
        self.recall()

    @abstractmethod
    def recall(self) -> None:
        """Take up the memory of the last round."""

    @abstractmethod
    def step(self) -> None: ...

    def memory(self, name: str) -> list[Tensor]:
        """The state's vector of that name, at first zero, as a view for each weight."""
        blank = widen(self.weights[0].new_zeros(0))
        flat = (
            self.state[name].to(blank) if name in self.state else blank.new_zeros(sum(self.sizes))
        )
        self.state[name] = flat
        return self._shaped(flat)

    def gradients(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        """The position, values and gradient of each weight that has one, which it takes away."""
        for position, weight in enumerate(self.weights):
            gradient = weight.grad
            if gradient is not None:
                weight.grad = None
                yield position, weight.detach(), gradient

    def _shaped(self, flat: Tensor) -> list[Tensor]:
        pieces = zip(flat.split(self.sizes), self.weights, strict=True)
        return [piece.view(weight.shape) for piece, weight in pieces]


class SGD(Optimizer):
    """v ← m·v + g + d·w;  w ← w - η·v, as in torch.optim.SGD."""

    def recall(self) -> None:
        if self.training.momentum:
            self.velocities = self.memory("momentum")
            for velocity, frozen in zip(self.velocities, self.frozen, strict=True):
                if frozen is not None:
                    velocity.masked_fill_(frozen, 0)

    def step(self) -> None:
        """Each line takes all the arrays at once: on a GPU, a launch costs more than its work."""
        found = list(self.gradients())
        if not found:
            return
        positions, weights, steps = map(list, zip(*found, strict=True))
        if self.training.weight_decay:
            torch._foreach_add_(steps, weights, alpha=self.training.weight_decay)
        for position, step in zip(positions, steps, strict=True):
            if (frozen := self.frozen[position]) is not None:
                step.masked_fill_(frozen, 0)
        if self.training.momentum:
            velocities = [self.velocities[position] for position in positions]
            torch._foreach_mul_(velocities, self.training.momentum)
            torch._foreach_add_(velocities, steps)
            steps = velocities
        torch._foreach_sub_(weights, steps, alpha=self.rate)


class AdamW(Optimizer):
    """The steps of torch.optim.AdamW (Loshchilov and Hutter, arXiv 1711.05101).

    m ← β₁·m + (1 - β₁)·g;  v ← β₂·v + (1 - β₂)·g²
    w ← w - η·(d·w + m̂/(√v̂ + ε)), where m̂ = m/(1 - β₁ᵗ) and v̂ = v/(1 - β₂ᵗ)
    """

    def recall(self) -> None:
        self.means = self.memory("adamw-mean")
        self.squares = self.memory("adamw-square")
        self.steps = int(self.state.get("adamw-steps", 0))

    def step(self) -> None:
        beta1, beta2 = self.training.beta1, self.training.beta2
        self.steps += 1
        self.state["adamw-steps"] = torch.tensor(self.steps)
        for position, weight, gradient in self.gradients():
            m, v = self.means[position], self.squares[position]
            g = gradient.to(m)
            m.lerp_(g, 1 - beta1)
            v.lerp_(g.square(), 1 - beta2)
            root = (v / (1 - beta2**self.steps)).sqrt_().add_(EPSILON)
            step = (m / (1 - beta1**self.steps)).div_(root)
            step.add_(weight, alpha=self.training.weight_decay)
            frozen = self.frozen[position]
            if frozen is not None:
                step.masked_fill_(frozen, 0)
            weight.sub_(step, alpha=self.rate)
