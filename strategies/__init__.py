"""A method to a file. Each is what fedsys runs, and also a strategy for a Flower app of yours."""

from fedsys.privacy.clients import Clipping
from fedsys.privacy.samples import PrivateDescent
from fedsys.training import ALGORITHMS
from fedsys.training.hooks import Hooks
from fedsys.updates.codec import Codec, ExactCodec
from strategies.act import ACT, Freezing
from strategies.attacked import Attacked, Attacking
from strategies.downlink import DownlinkSettings, derive_downlink
from strategies.ef21 import EF21, EF21Codec
from strategies.fedavg import FedAvgSNN, StrategySettings, derive_settings
from strategies.fedpaq import FedPAQ, QSGDCodec
from strategies.fttq import FTTQ, FTTQFields, Ternary, TernaryCodec
from strategies.randk import RandomK, RandomKCodec
from strategies.stc import STC, STCCodec
from strategies.steps import TimeSteps
from strategies.topk import TopK, TopKCodec

CODED = {TopKCodec: TopK, EF21Codec: EF21, STCCodec: STC, FTTQFields: FTTQ, QSGDCodec: FedPAQ}
CODED |= {RandomKCodec: RandomK}
STRATEGIES: tuple[type[StrategySettings], ...]
STRATEGIES = (StrategySettings, *(derive_settings(*pair) for pair in CODED.items()))
DOWNLINKS: tuple[type[DownlinkSettings], ...] = (
    DownlinkSettings,
    *map(derive_downlink, (TopKCodec, STCCodec, RandomKCodec)),
    derive_downlink(QSGDCodec, False),  # its errors have no bias, and could grow if fed back
)
CODECS: tuple[type[Codec], ...]
CODECS = (ExactCodec, TopKCodec, EF21Codec, STCCodec, QSGDCodec, TernaryCodec, RandomKCodec)
HOOKS: tuple[type[Hooks], ...] = (
    *ALGORITHMS,
    Ternary,
    Freezing,
    TimeSteps,
    Attacking,
    PrivateDescent,
    Clipping,
)
"""With the codecs, the built-in parts that a job can name."""

__all__ = ["ACT", "EF21", "FTTQ", "STC", "Attacked", "FedAvgSNN", "FedPAQ", "RandomK", "TopK"]
