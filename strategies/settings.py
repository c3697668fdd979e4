"""The strategies that a config can name. Each field but `fraction` is an argument of its class."""

from typing import Any, ClassVar, Literal

from fedsys.settings import PositiveShare, Settings
from fedsys.updates.codecs import TopKCodec
from strategies.fedavg import FedAvgSNN
from strategies.topk import TopK


class StrategySettings(Settings):
    name: str
    fraction: PositiveShare = 1.0
    """The share of the clients that is sampled in each round, and at least one."""
    builds: ClassVar[type[FedAvgSNN]]

    def build(self, **options: Any) -> FedAvgSNN:
        own = self.model_dump(exclude={"name", "fraction"})
        return self.builds(fraction_train=self.fraction, **own, **options)


class FedAvgSettings(StrategySettings):
    """Federated averaging, with no compression."""

    name: Literal["fedavg"] = "fedavg"
    builds = FedAvgSNN


class TopKSettings(TopKCodec, StrategySettings):
    """Clients send the largest κ share of their update."""

    builds = TopK


STRATEGIES = (FedAvgSettings, TopKSettings)
