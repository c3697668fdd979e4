"""The one registry: the built-in choices of each section, and what a plug-in for it extends."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import PositiveFloat, PositiveInt

from attacks.base import CollusiveAttack, LocalAttack
from attacks.settings import ATTACKS
from fedsys.act.settings import ACTSettings, NoACT
from fedsys.aggregation import AGGREGATORS, Aggregator
from fedsys.data import Data
from fedsys.data.flower_partitions import FlowerPartition
from fedsys.data.partitions import PARTITIONS, Partition
from fedsys.evaluation.extra import Metric, NoMetric
from fedsys.evaluation.scoring import Evaluation
from fedsys.models import MODELS, Model
from fedsys.parts.plugins import load_plugin
from fedsys.parts.settings import Settings
from fedsys.round import SERVER_OPTIMIZERS, ServerOptimizer
from fedsys.round.clock import DelayModel
from fedsys.runs.checkpoint import Checkpointing
from fedsys.spiking.encoders import ENCODERS, Encoder
from fedsys.training import ALGORITHMS, Algorithm
from fedsys.training.settings import Training
from fedsys.updates import TensorCodec
from strategies.settings import STRATEGIES, averaging_with


class Deployment(Settings):
    """How long the server waits for real nodes, and how many it needs."""

    timeout: PositiveFloat = 600.0
    """The seconds that the server waits for real nodes: to join at the start, and in each round."""
    min_replies: PositiveInt | None = None
    """The usable replies that a round needs. By default half of the real nodes that were asked."""


class Section(NamedTuple):
    kinds: tuple[type[Settings], ...]
    """The built-in settings. Their first field picks one, and the first is the default."""
    bases: tuple[type[Settings], ...] = ()
    """A plug-in extends one of these."""
    settings_of: Callable[[Any], type[Settings]] = lambda plugin: plugin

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

    def plugin(self, reference: str) -> type[Settings]:
        return self.settings_of(load_plugin(reference, *self.bases))


SECTIONS = {
    "data": Section((Data,), (Data,)),
    "partition": Section((*PARTITIONS, FlowerPartition), (Partition,)),
    "model": Section(MODELS, (Model,)),
    "encoder": Section(ENCODERS, (Encoder,)),
    "train": Section((Training,)),
    "algorithm": Section(ALGORITHMS, (Algorithm,)),
    "strategy": Section(STRATEGIES, (TensorCodec,), averaging_with),
    "act": Section((NoACT, ACTSettings)),
    "delay": Section((DelayModel,)),
    "attack": Section(ATTACKS, (LocalAttack, CollusiveAttack)),
    "aggregator": Section(AGGREGATORS, (Aggregator,)),
    "server_optimizer": Section(SERVER_OPTIMIZERS, (ServerOptimizer,)),
    "eval": Section((Evaluation,)),
    "metric": Section((NoMetric,), (Metric,)),
    "checkpoint": Section((Checkpointing,)),
    "deploy": Section((Deployment,)),
}


def selector(settings: type[Settings]) -> tuple[str, Any]:
    """The field that picks these settings among their section's, and the value that does so."""
    name, field = next(iter(settings.model_fields.items()))
    return name, field.default
