"""The attacks that know nothing of the defence, with their settings, and the list of all."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from attacks import formulas
from attacks.backdoor import Backdoor
from attacks.base import CollusiveAttack, LocalAttack
from attacks.cycling import Ratchet, Treadmill
from attacks.informed import Decoy, OptimalALIE, OptimalIPM
from attacks.stealthy import Collapse, Spin, WindUp
from fedsys.parts.settings import PositiveShare, Settings


class NoAttack(Settings):
    """Every client is honest."""

    name: Literal["none"] = "none"


class Noise(LocalAttack):
    """The attacker's own update plus Gaussian noise."""

    name: Literal["noise"] = "noise"
    std: float = Field(0.1, ge=0)
    """The noise's standard deviation."""
    replace: bool = False
    """Send the noise alone, as Blades does."""

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return formulas.noise(update, self.std, generator, self.replace)


class SignFlip(LocalAttack):
    """The attacker's own update, backwards."""

    name: Literal["sign-flip"] = "sign-flip"
    scale: float = Field(1.0, ge=0)
    """A factor on its length."""

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return formulas.sign_flip(update, self.scale)


class LabelFlip(LocalAttack):
    """Honest training, on class C - 1 - c in place of class c."""

    name: Literal["label-flip"] = "label-flip"

    def labels(self, labels: Tensor, classes: int) -> Tensor:
        return formulas.label_flip(labels, classes)


class Drift(LocalAttack):
    """The attacker's own update, with every weight pulled down a little, at its own length."""

    name: Literal["drift"] = "drift"
    bias: float = Field(0.5, gt=-100, lt=100)
    """b, the pull as a share of each value's size."""

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return formulas.drift(update, self.bias)


class Absent(CollusiveAttack):
    """They send nothing. No rule can win back their data, so this is the most to hope for."""

    name: Literal["absent"] = "absent"
    sees: Literal["dense", "sent"] = "sent"
    """The benign updates before compression, or as they were sent."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return benign[:0]


class ALIE(CollusiveAttack):
    """A Little Is Enough: the benign mean, shifted by z standard deviations."""

    name: Literal["alie"] = "alie"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.alie(benign, malicious)


class IPM(CollusiveAttack):
    """Inner product manipulation: the benign mean, times -epsilon."""

    name: Literal["ipm"] = "ipm"
    epsilon: float = Field(1.0, ge=0)
    """ε."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.ipm(benign, self.epsilon)


class Pushing(CollusiveAttack):
    direction: formulas.Direction = "std"
    """What is taken from the benign mean μ: their standard deviation, μ itself, or its sign."""


class MinMax(Pushing):
    """As far from the benign updates as the farthest two of them are from each other."""

    name: Literal["minmax"] = "minmax"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.minmax(benign, self.direction)


class MinSum(Pushing):
    """As far from the benign updates, in total, as the most outlying of them."""

    name: Literal["minsum"] = "minsum"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.minsum(benign, self.direction)


class AdaptiveMinMax(Pushing):
    """MinMax that knows about Top-κ, and spends its whole budget on what it will send."""

    name: Literal["adaptive-minmax"] = "adaptive-minmax"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.adaptive_minmax(benign, kappa, self.direction)


class Mimic(CollusiveAttack):
    """All copy one benign update, which gives one client's data too much weight."""

    name: Literal["mimic"] = "mimic"
    victim: NonNegativeInt = 0
    """Which of the round's benign clients is copied, in the order of their numbers."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return benign[self.victim % len(benign)]


class Sparse(CollusiveAttack):
    """ALIE's small shift on most weights, and a large one on a few that stay the same."""

    name: Literal["sparse"] = "sparse"
    share: PositiveShare = 0.01
    """The share of the weights that get the large shift: those that vary most at first."""
    z: float = Field(5.0, ge=0, le=1e30)
    """The large shift, in standard deviations."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        if "chosen" not in self.state and len(benign) > 1:
            self.state["chosen"] = formulas.most_varied(benign, self.share)
        return formulas.sparse(benign, malicious, self.state.get("chosen"), self.z)


class Split(CollusiveAttack):
    """Each pushes its own share of the weights down, at a benign length, so no two are alike."""

    name: Literal["split"] = "split"

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        return formulas.split(benign, malicious, kappa)


LOCAL_ATTACKS: tuple[type[LocalAttack], ...] = (Noise, SignFlip, LabelFlip, Drift, Backdoor)
ATTACKS: tuple[type[Settings], ...] = (
    NoAttack,
    *LOCAL_ATTACKS,
    Absent,
    ALIE,
    IPM,
    MinMax,
    MinSum,
    AdaptiveMinMax,
    Mimic,
    Sparse,
    Split,
    Decoy,
    OptimalALIE,
    OptimalIPM,
    WindUp,
    Collapse,
    Spin,
    Ratchet,
    Treadmill,
)
