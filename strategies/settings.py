"""The strategies that a config can name."""

from typing import Any, Literal

from fedsys.settings import PositiveShare, Settings
from strategies.fedavg import FedAvgSNN


class StrategySettings(Settings):
    name: str
    fraction: PositiveShare = 1.0
    """The share of the clients that is sampled in each round, and at least one."""

    def build(self, **options: Any) -> FedAvgSNN:
        return FedAvgSNN(fraction_train=self.fraction, **options)


class FedAvgSettings(StrategySettings):
    """Federated averaging, with no compression."""

    name: Literal["fedavg"] = "fedavg"


STRATEGIES = (FedAvgSettings,)
