"""AdamW on clients (Loshchilov and Hutter, arXiv 1711.05101)."""

import torch

from fedsys.training.optimizers import Optimizer

EPSILON = 1e-8


class AdamW(Optimizer):
    """The steps of torch.optim.AdamW. A client keeps m, v and t from round to round.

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
