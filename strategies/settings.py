"""The strategies that a config can name. Each field but `fraction` is an argument of its class."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Literal

from fedsys.parts.settings import PositiveShare, Settings, Share
from fedsys.parts.state import State
from fedsys.updates.codecs import Codec, EF21Codec, QSGDCodec, STCCodec, TernaryCodec, TopKCodec
from strategies.ef21 import EF21
from strategies.fedavg import FedAvgSNN
from strategies.fedpaq import FedPAQ
from strategies.fttq import FTTQ
from strategies.stc import STC
from strategies.topk import TopK

Validate = Callable[[State], float]
"""A state dict's accuracy on the server's validation images."""


class StrategySettings(Settings):
    name: str
    fraction: PositiveShare = 1.0
    """The share of the clients that is sampled in each round, and at least one."""
    builds: ClassVar[type[FedAvgSNN]]

    def build(self, validate: Validate | None, **options: Any) -> FedAvgSNN:
        own = self.model_dump(exclude={"name", "fraction"})
        return self.builds(fraction_train=self.fraction, **own, **options)


class FedAvgSettings(StrategySettings):
    """Federated averaging, with no compression."""

    name: Literal["fedavg"] = "fedavg"
    builds = FedAvgSNN


class TopKSettings(TopKCodec, StrategySettings):
    """Clients send the largest κ share of their update."""

    builds = TopK


class EF21Settings(EF21Codec, StrategySettings):
    """Clients send the largest κ share of what the server's estimate of their update lacks."""

    builds = EF21


class STCSettings(STCCodec, StrategySettings):
    """Sparse ternary compression: the signs of the largest values, up and down."""

    builds = STC


class FTTQSettings(TernaryCodec, StrategySettings):
    """Clients train through ternary weights, which go up and down."""

    tolerance: Share = 0.03
    """The validation accuracy that the server gives up for ternary weights."""
    builds = FTTQ

    def build(self, validate: Validate | None, **options: Any) -> FedAvgSNN:
        return FTTQ(
            self.threshold, self.tolerance, validate, fraction_train=self.fraction, **options
        )


class FedPAQSettings(QSGDCodec, StrategySettings):
    """Clients send their update through an unbiased quantiser (QSGD)."""

    builds = FedPAQ


@cache
def averaging_with(codec: type[Codec]) -> type[StrategySettings]:
    """The settings of federated averaging with a user's codec."""

    class Coded(codec, StrategySettings):  # type: ignore[valid-type, misc]
        def build(self, validate: Validate | None, **options: Any) -> FedAvgSNN:
            coder = codec(**self.model_dump(exclude={"fraction"}))
            return FedAvgSNN(codec=coder, fraction_train=self.fraction, **options)

    return Coded


STRATEGIES: tuple[type[StrategySettings], ...]
STRATEGIES = (FedAvgSettings, TopKSettings, EF21Settings, STCSettings, FTTQSettings, FedPAQSettings)
