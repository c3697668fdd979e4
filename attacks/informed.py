"""Attacks that try their forgeries on the server's real codec and rule, and send the worst."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from attacks import formulas
from attacks.base import CollusiveAttack
from fedsys.aggregation import mean

FIRST_STRIDE = 10.0
SHRINKING = 0.8
NUDGE = 1.1
DECOY_SCALES = (1, 2, 4, 8, 16, 32, 64)


def strongest(damage: Callable[[float], float], trials: int) -> float:
    """The strength, from 0 up, that does the most damage. It is ByzFL's line search.

    The stride doubles for as long as the damage grows, and from then on it shrinks at each trial.
    """
    best, most = 0.0, damage(0.0)
    stride = FIRST_STRIDE
    growing = True
    for _ in range(trials - 1):
        found = damage(best + stride)
        if found > most:
            best, most = best + stride, found
        else:
            growing = False
        stride *= 2 if growing else SHRINKING
    return best


class Informed(CollusiveAttack):
    every: PositiveInt = 1
    """The rounds from one whole search to the next. Each round between has only two trials."""

    def find_strength(self, forgery: Callable[[float], Tensor]) -> float:
        """By a whole search, or as the more harmful of the last one's two neighbours."""

        def damage(strength: float) -> float:
            return self.defence(forgery(strength)).damage

        if "strength" in self.state and self.round % self.every:
            last = float(self.state["strength"])
            strength = max(last / NUDGE, last * NUDGE, key=damage)
        else:
            strength = self.search(damage)
        self.state["strength"] = torch.tensor(strength, dtype=torch.float64)
        return strength

    @abstractmethod
    def search(self, damage: Callable[[float], float]) -> float: ...


class Searching(Informed):
    trials: int = Field(20, ge=2, le=100)
    """The strengths that a whole search tries."""

    def search(self, damage: Callable[[float], float]) -> float:
        return strongest(damage, self.trials)

    def along(self, start: Tensor, push: Tensor) -> Tensor:
        """start + τ·push, for the τ that takes the rule's result farthest from the benign mean."""
        return start + self.find_strength(lambda tau: start + tau * push) * push


class OptimalALIE(Searching):
    """μ + zσ, with z searched in each round against the real rule."""

    name: Literal["optimal-alie"] = "optimal-alie"
    sign: Literal[1, -1] = 1
    """Whether it pushes the weights up, or down."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return self.along(mean(benign), self.sign * formulas.measure_spread(benign))


class OptimalIPM(Searching):
    """-εμ, with ε searched in each round against the real rule."""

    name: Literal["optimal-ipm"] = "optimal-ipm"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        centre = mean(benign)
        return self.along(0 * centre, -centre)


class Decoy(Informed):
    """All but one copy a benign update, and draw the rule's fire. The last sends a long -σ."""

    name: Literal["decoy"] = "decoy"
    scale: PositiveFloat | None = None
    """That length, in benign lengths. By default the worst of 1, 2, 4 and so on to 64."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        rows = formulas.decoy(benign, malicious, kappa, self.scale or 1)
        if self.scale or rows.dim() == 1:
            return rows

        def scaled(scale: float) -> Tensor:
            longer = rows.clone()
            longer[-1] *= scale
            return longer

        return scaled(self.find_strength(scaled))

    def search(self, damage: Callable[[float], float]) -> float:
        return max(DECOY_SCALES, key=damage)
