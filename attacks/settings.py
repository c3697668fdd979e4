"""The attacks with their settings, and who carries them out."""

from abc import abstractmethod
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from attacks import colluding, local
from fedsys.errors import InputError
from fedsys.randomness import numpy_generator
from fedsys.settings import Settings, whole_share
from fedsys.state import Part


class NoAttack(Settings):
    """Every client is honest."""

    name: Literal["none"] = "none"


class Attack(Part):
    name: str
    fraction: float = Field(0.25, ge=0, le=1)
    """The share of the clients that attack, rounded down. They are the same in every round."""

    def attackers(self, clients: int, seed: int) -> set[int]:
        """Their numbers. A larger fraction adds to the set of a smaller one."""
        count = whole_share(self.fraction, clients)
        if self.fraction and not count:
            raise InputError(
                f"attack.fraction={self.fraction} of {clients} clients is no attacker. "
                "Raise it, or partition.clients."
            )
        return set(numpy_generator(seed, "attackers").permutation(clients)[:count].tolist())


class LocalAttack(Attack):
    """The attacker trains on its own data, and spoils the labels or the update."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if (type(self).labels, type(self).update) == (LocalAttack.labels, LocalAttack.update):
            raise ValueError(f"{self.name} has to define update or labels, or it is no attack")
        return self

    def labels(self, labels: Tensor, classes: int) -> Tensor:
        return labels

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return update


class CollusiveAttack(Attack):
    """The attackers do not train. They forge one update once the benign ones are in."""

    sees: Literal["dense", "sent"] = "dense"
    """The benign updates before compression, or as they were sent."""

    @abstractmethod
    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        """`kappa` is the share of an update that the server takes."""


class Noise(LocalAttack):
    """The attacker's own update plus Gaussian noise."""

    name: Literal["noise"] = "noise"
    std: float = Field(0.1, ge=0)
    """The noise's standard deviation."""
    replace: bool = False
    """Send the noise alone, as Blades does."""

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return local.noise(update, self.std, generator, self.replace)


class SignFlip(LocalAttack):
    """The attacker's own update, backwards."""

    name: Literal["sign-flip"] = "sign-flip"
    scale: float = Field(1.0, ge=0)
    """A factor on its length."""

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return local.sign_flip(update, self.scale)


class LabelFlip(LocalAttack):
    """Honest training, on class C - 1 - c in place of class c."""

    name: Literal["label-flip"] = "label-flip"

    def labels(self, labels: Tensor, classes: int) -> Tensor:
        return local.label_flip(labels, classes)


class ALIE(CollusiveAttack):
    """A Little Is Enough: the benign mean, shifted by z standard deviations."""

    name: Literal["alie"] = "alie"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return colluding.alie(benign, malicious)


class IPM(CollusiveAttack):
    """Inner product manipulation: the benign mean, times -epsilon."""

    name: Literal["ipm"] = "ipm"
    epsilon: float = Field(1.0, ge=0)
    """ε."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return colluding.ipm(benign, self.epsilon)


class Pushing(CollusiveAttack):
    direction: colluding.Direction = "std"
    """What is taken from the benign mean μ: their standard deviation, μ itself, or its sign."""


class MinMax(Pushing):
    """As far from the benign updates as the farthest two of them are from each other."""

    name: Literal["minmax"] = "minmax"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return colluding.minmax(benign, self.direction)


class MinSum(Pushing):
    """As far from the benign updates, in total, as the most outlying of them."""

    name: Literal["minsum"] = "minsum"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return colluding.minsum(benign, self.direction)


class AdaptiveMinMax(Pushing):
    """MinMax that knows about Top-κ, and spends its whole budget on what it will send."""

    name: Literal["adaptive-minmax"] = "adaptive-minmax"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return colluding.adaptive_minmax(benign, kappa, self.direction)


LOCAL_ATTACKS: tuple[type[LocalAttack], ...] = (Noise, SignFlip, LabelFlip)
ATTACKS: tuple[type[Settings], ...] = (
    NoAttack,
    *LOCAL_ATTACKS,
    ALIE,
    IPM,
    MinMax,
    MinSum,
    AdaptiveMinMax,
)
