"""A method to a file. Each is what fedsys runs, and also a strategy for a Flower app of yours."""

from fedsys.privacy.clients import Clipping
from fedsys.privacy.samples import PrivateDescent
from fedsys.training import ALGORITHMS
from fedsys.training.hooks import Hooks
from fedsys.updates.codec import Codec, ExactCodec
from strategies.act import ACT, Freezing
from strategies.attacked import Attacked, Attacking
from strategies.ef21 import EF21, EF21Codec
from strategies.fedavg import FedAvgSNN, StrategySettings, derive_settings
from strategies.fedpaq import FedPAQ, QSGDCodec
from strategies.fttq import FTTQ, FTTQFields, Ternary, TernaryCodec
from strategies.randk import RandomK, RandomKCodec
from strategies.stc import STC, STCCodec
from strategies.topk import TopK, TopKCodec

CODED = {TopKCodec: TopK, EF21Codec: EF21, STCCodec: STC, FTTQFields: FTTQ, QSGDCodec: FedPAQ}
CODED |= {RandomKCodec: RandomK}
STRATEGIES: tuple[type[StrategySettings], ...]
STRATEGIES = (StrategySettings, *(derive_settings(*pair) for pair in CODED.items()))
CODECS: tuple[type[Codec], ...]
CODECS = (ExactCodec, TopKCodec, EF21Codec, STCCodec, QSGDCodec, TernaryCodec, RandomKCodec)
HOOKS: tuple[type[Hooks], ...] = (
    *ALGORITHMS,
    Ternary,
    Freezing,
    Attacking,
    PrivateDescent,
    Clipping,
)
"""With the codecs, the built-in parts that a job can name."""

__all__ = ["ACT", "EF21", "FTTQ", "STC", "Attacked", "FedAvgSNN", "FedPAQ", "RandomK", "TopK"]
