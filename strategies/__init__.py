"""A method to a file. Each is what fedsys runs, and also a strategy for a Flower app of yours."""

from fedsys.training import ALGORITHMS
from fedsys.training.hooks import Hooks
from fedsys.updates.codec import Codec, ExactCodec
from strategies.act import ACT, Freezing
from strategies.attacked import Attacked, Attacking
from strategies.ef21 import EF21, EF21Codec
from strategies.fedavg import FedAvgSNN, StrategySettings, derive_settings
from strategies.fedpaq import FedPAQ, QSGDCodec
from strategies.fttq import FTTQ, FTTQFields, Ternary, TernaryCodec
from strategies.stc import STC, STCCodec
from strategies.topk import TopK, TopKCodec

CODED = {TopKCodec: TopK, EF21Codec: EF21, STCCodec: STC, FTTQFields: FTTQ, QSGDCodec: FedPAQ}
STRATEGIES: tuple[type[StrategySettings], ...]
STRATEGIES = (StrategySettings, *(derive_settings(*pair) for pair in CODED.items()))
CODECS: tuple[type[Codec], ...]
CODECS = (ExactCodec, TopKCodec, EF21Codec, STCCodec, QSGDCodec, TernaryCodec)
HOOKS: tuple[type[Hooks], ...] = (*ALGORITHMS, Ternary, Freezing, Attacking)
"""With the codecs, the built-in parts that a job can name."""

__all__ = ["ACT", "EF21", "FTTQ", "STC", "Attacked", "FedAvgSNN", "FedPAQ", "TopK"]
