"""The one registry: the built-in choices of each section, and what a plug-in for it extends."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import PositiveFloat, PositiveInt

from attacks.base import CollusiveAttack, LocalAttack
from attacks.settings import ATTACKS
from fedsys.aggregation import AGGREGATORS, Aggregator
from fedsys.data import Data
from fedsys.data.partitions import PARTITIONS, FlowerPartition, Partition
from fedsys.data.table import Table
from fedsys.errors import unknown
from fedsys.evaluation.scoring import Metric, NoMetric
from fedsys.evaluation.view import Evaluation
from fedsys.experiment.combination import combine
from fedsys.experiment.personal import Personal
from fedsys.models import MODELS, Model
from fedsys.parts.settings import Settings
from fedsys.privacy.settings import LEVELS
from fedsys.round import SERVER_OPTIMIZERS, TIMINGS, ServerOptimizer
from fedsys.round.delay import DelayModel
from fedsys.round.timing import Selection, Timing, Uniform
from fedsys.runs.checkpoint import Checkpointing
from fedsys.spiking.encoders import ENCODERS, Encoder
from fedsys.system.plugins import is_own, load_plugin
from fedsys.tasks import OBJECTIVES, Objective
from fedsys.training import ALGORITHMS, Algorithm
from fedsys.training.settings import Training
from fedsys.updates import TensorCodec
from strategies import DOWNLINKS, STRATEGIES
from strategies.act import ACTSettings, NoACT
from strategies.downlink import derive_downlink
from strategies.fedavg import derive_settings


class Deployment(Settings):
    """How long the server waits for real nodes, and how many it needs."""

    timeout: PositiveFloat = 600.0
    """The seconds that the server waits for real nodes: to join at the start, and in each round."""
    min_replies: PositiveInt | None = None
    """The usable replies that a round needs. By default half of the real nodes that were asked."""
    scan: bool = True
    """Scan the model for backdoors before it goes live, if the server has data."""


class Section(NamedTuple):
    kinds: tuple[type[Settings], ...]
    """The built-in settings. Their first field picks one, and the first is the default."""
    bases: tuple[type[Settings], ...] = ()
    """A plug-in extends one of these."""
    wrap: Callable[[Any], type[Settings]] = lambda plugin: plugin
    combine: Callable[..., type[Settings]] | None = None
    """Makes the settings of several at once, if a list can be chosen."""

    @property
    def field(self) -> str:
        """The field that picks the settings."""
        return selector(self.kinds[0])[0]

    @property
    def default(self) -> Any:
        return selector(self.kinds[0])[1]

    @property
    def by_name(self) -> dict[Any, type[Settings]]:
        return {selector(kind)[1]: kind for kind in self.kinds}

    @property
    def is_open(self) -> bool:
        """Whether the first settings serve for every value that picks no others."""
        return (len(self.kinds) == 1 and not self.bases) or self.kinds[0] is Data

    def choose(self, name: Any, key: str) -> type[Settings]:
        """The settings that a config picks by giving `key` this value."""
        if self.combine and isinstance(name, list | tuple):
            return self.combine(*(self.choose(str(each), key) for each in name))
        if self.bases and is_own(name):
            return self.wrap(load_plugin(str(name), *self.bases))
        if self.is_open:
            return self.by_name.get(str(name), self.kinds[0])
        if str(name) not in self.by_name:
            raise unknown(key, str(name), self.by_name)
        return self.by_name[name]


SECTIONS = {
    "data": Section((Data, Table), (Data,)),
    "task": Section(OBJECTIVES, (Objective,)),
    "partition": Section((*PARTITIONS, FlowerPartition), (Partition,)),
    "model": Section(MODELS, (Model,)),
    "encoder": Section(ENCODERS, (Encoder,)),
    "train": Section((Training,)),
    "algorithm": Section(ALGORITHMS, (Algorithm,), combine=combine),
    "personal": Section((Personal,)),
    "strategy": Section(STRATEGIES, (TensorCodec,), derive_settings),
    "downlink": Section(DOWNLINKS, (TensorCodec,), derive_downlink),
    "timing": Section(TIMINGS, (Timing,)),
    "selection": Section((Uniform,), (Selection,)),
    "act": Section((NoACT, ACTSettings)),
    "delay": Section((DelayModel,)),
    "attack": Section(ATTACKS, (LocalAttack, CollusiveAttack)),
    "aggregator": Section(AGGREGATORS, (Aggregator,)),
    "server_optimizer": Section(SERVER_OPTIMIZERS, (ServerOptimizer,)),
    "privacy": Section(LEVELS),
    "eval": Section((Evaluation,)),
    "metric": Section((NoMetric,), (Metric,)),
    "checkpoint": Section((Checkpointing,)),
    "deploy": Section((Deployment,)),
}


def selector(settings: type[Settings]) -> tuple[str, Any]:
    """The field that picks these settings among their section's, and the value that does so."""
    name, field = next(iter(settings.model_fields.items()))
    return name, field.default


def list_plugins(config: Mapping[str, Any]) -> list[str]:
    """The names of a user's own parts in a flat config."""
    keys = (f"{title}.{section.field}" for title, section in SECTIONS.items() if section.bases)
    lists = (v if isinstance(v, list | tuple) else [v] for v in map(config.get, keys))
    return [str(name) for names in lists for name in names if is_own(name)]
