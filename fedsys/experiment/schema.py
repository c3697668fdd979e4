"""An experiment: one choice on each axis."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from torch import nn

from attacks.base import Attack, LocalAttack
from attacks.settings import NoAttack
from fedsys.aggregation import Aggregator
from fedsys.data import Data, Dataset
from fedsys.data.dataset import Unsplit
from fedsys.data.names import abridge, find_alarm
from fedsys.data.partitions import Natural, Partition
from fedsys.data.readers.base import AUTO
from fedsys.data.readers.sheet import list_features, read_columns
from fedsys.data.table import Table
from fedsys.errors import InputError
from fedsys.evaluation.scoring import Metric, NoMetric
from fedsys.evaluation.view import Evaluation
from fedsys.experiment.combination import Combination
from fedsys.experiment.config import flatten
from fedsys.experiment.personal import Personal, deal_held_out
from fedsys.experiment.registry import SECTIONS, Deployment, list_plugins
from fedsys.models import Model, Task
from fedsys.models.adapter import adapt, initialise, name_faults
from fedsys.models.base import check_outputs
from fedsys.models.features import find_frozen
from fedsys.models.scaling import TARGETS, add_scaling, add_up, fit_scaling, list_scaling
from fedsys.models.trial import try_out
from fedsys.parts.layout import Layout, Roles
from fedsys.parts.randomness import seed_globals
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.parts.state import State
from fedsys.privacy.settings import Privacy, Private
from fedsys.round import ServerOptimizer
from fedsys.round.delay import DelayModel
from fedsys.round.timing import Selection, Timing
from fedsys.runs.checkpoint import Checkpointing
from fedsys.runs.folder import RunFolder
from fedsys.spiking.encoders import Direct, Encoder
from fedsys.system.hardware import gpu_count, pick_device
from fedsys.system.plugins import digest, is_local, is_own
from fedsys.system.quota import cores, fit_on_gpu
from fedsys.tasks.base import Objective, derive_task
from fedsys.training import Algorithm, Ditto
from fedsys.training.settings import Training
from strategies.act import ACTSettings, NoACT
from strategies.downlink import DownlinkSettings
from strategies.fedavg import FedAvgSNN, StrategySettings


class Experiment(Settings):
    seed: int = Field(0, ge=0)
    """Fixes every random draw."""
    rounds: int = Field(10, ge=1, le=10_000_000)
    """The number of rounds."""
    workers: int | None = Field(None, ge=1, le=4096)
    """Clients that train at once: by default, one for each core or GPU. No result depends on it."""
    gpus_per_worker: PositiveShare | None = None
    """The share of a GPU that each worker takes: with 0.25, each GPU has four workers."""

    data: Data
    task: Objective
    partition: Partition
    model: Model
    encoder: Encoder | None = None
    train: Training
    algorithm: Algorithm | Combination
    personal: Personal
    strategy: StrategySettings
    downlink: DownlinkSettings
    timing: Timing
    selection: Selection
    act: NoACT | ACTSettings
    delay: DelayModel
    attack: Attack | NoAttack
    aggregator: Aggregator
    server_optimizer: ServerOptimizer
    privacy: Privacy
    eval: Evaluation
    metric: Metric | NoMetric
    checkpoint: Checkpointing
    deploy: Deployment

    @model_validator(mode="before")
    @classmethod
    def _read_by_owner_if_shared_so(cls, values: dict[str, Any]) -> dict[str, Any]:
        by_owner = values["partition"].needs_owners() or values["data"].test_owners
        if by_owner and not values["data"].owner:
            return values | {"data": values["data"].model_copy(update={"owner": AUTO})}
        return values

    @model_validator(mode="before")
    @classmethod
    def _give_a_table_its_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Unless they are chosen, its owners are the clients, and its rows are not made spikes."""
        data, partition, encoder = values["data"], values["partition"], values.get("encoder")
        if isinstance(data, Table):
            if data.owner and "kind" not in partition.model_fields_set:
                values = values | {"partition": Natural(**partition.model_dump(exclude={"kind"}))}
            if encoder and not encoder.model_fields_set:
                values = values | {"encoder": Direct()}
        return values

    @model_validator(mode="before")
    @classmethod
    def _give_privacy_its_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """No batch statistics; and a checkpoint after each round, as a lost one stays paid for."""
        if not isinstance(values["privacy"], Private):
            return values
        model, checkpoint = values["model"], values["checkpoint"]
        is_free = not model.model_fields_set & {"groups", "norm", "batch_norm"}
        if is_free and "groups" in type(model).model_fields and not is_own(model.name):
            model = model.model_copy(update={"groups": 4})
        if "every" not in checkpoint.model_fields_set:
            checkpoint = checkpoint.model_copy(update={"every": 1})
        return values | {"model": model, "checkpoint": checkpoint}

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.eval.split == "validation" and not self.data.validation:
            raise InputError("eval.split=validation needs images: set data.validation, say to 0.2.")
        if not hasattr(self.task, "headline"):
            raise InputError(f"{self.task.name} needs `headline = NAME`, the name of a score.")
        return self

    @property
    def algorithms(self) -> tuple[Algorithm, ...]:
        chosen = self.algorithm
        return chosen.list_members() if isinstance(chosen, Combination) else (chosen,)

    @property
    def has_global_model(self) -> bool:
        """Whether all that a network needs is shared."""
        return self.personal.weights == "none"

    @property
    def is_personal(self) -> bool:
        """Whether each client ends with a model of its own."""
        has_ditto = any(isinstance(algorithm, Ditto) for algorithm in self.algorithms)
        return not self.has_global_model or has_ditto or bool(self.personal.finetune)

    @property
    def is_private(self) -> bool:
        return isinstance(self.privacy, Private)

    @property
    def scores_clients(self) -> bool:
        return self.is_personal or self.personal.score

    @property
    def headline(self) -> str:
        """The metric that stands for the run."""
        return "personal_" * self.is_personal + self.task.headline

    @property
    def changes_samples(self) -> bool:
        """Whether a client trains on other samples than it holds."""
        attack = type(self.attack)
        poisons = (
            issubclass(attack, LocalAttack) and attack.poison_batch is not LocalAttack.poison_batch
        )
        return poisons or self.train.augments

    def trains_on_features(self, network: nn.Module) -> bool:
        """Whether clients need only the network's head. A user's algorithm may look at samples."""
        needs_samples = self.changes_samples or any(is_own(a.name) for a in self.algorithms)
        return bool(find_frozen(network)) and not needs_samples

    def load_data(self, unsplit: Unsplit = "split") -> Dataset:
        return self.data.load(self.seed, unsplit, self.task.targets)

    def fingerprint(self, dataset: Dataset) -> str:
        """A hash of private samples would tell one set of them from any other."""
        public = dataset._replace(train=dataset.train[:0]) if self.is_private else dataset
        return public.fingerprint()

    def list_attackers(self) -> list[int]:
        if not isinstance(self.attack, Attack):
            return []
        return sorted(self.attack.attackers(self.partition.clients, self.seed))

    def clients_per_round(self) -> int:
        drawn = round(self.strategy.fraction * self.partition.clients)
        return max(self.deploy.min_replies or 1, drawn)

    def updates_per_step(self) -> int:
        return self.timing.count_awaited(self.clients_per_round())

    def build_strategy(self, **options: Any) -> FedAvgSNN:
        if downlink := self.downlink.build():
            if self.strategy.build().downlink:
                raise InputError(
                    f"strategy.name={self.strategy.name} compresses the downlink in its own way. "
                    "Set downlink.name=none."
                )
            options["downlink"] = downlink
        return self.strategy.build(**options)

    def has_alarm(self, classes: tuple[str, ...]) -> bool:
        """Whether the second of two classes is known to be an alarm: by name, or by its place."""
        two = len(classes) == 2 and self.task.targets == "classes"
        return two and (bool(self.data.class_names) or find_alarm(classes) == 1)

    def as_config(self) -> dict[str, Any]:
        """Every setting that is read, nested as in a config file."""
        config = self.model_dump(mode="json", exclude=set(SECTIONS))
        for name in SECTIONS:
            if section := getattr(self, name):
                config[name] = section.model_dump(mode="json", exclude=set(section.idle()))
        return config

    def plugins(self) -> list[str]:
        """The names of the user's own parts."""
        return list_plugins(flatten(self.as_config()))

    def plugin_digests(self) -> dict[str, str]:
        return {name: digest(name) for name in self.plugins()}

    def local_plugins(self) -> list[str]:
        """Those that no other process can import."""
        return [name for name in self.plugins() if is_local(name)]

    def worker_count(self) -> int:
        on_gpus = self.count_gpus() * fit_on_gpu(self.gpus_per_worker or 1)
        return self.workers or on_gpus or max(1, cores() // self.train.threads)

    def count_gpus(self) -> int:
        """Those of this machine that the run may use."""
        return gpu_count() if pick_device(self.train.device).type == "cuda" else 0

    def shares(self, dataset: Dataset) -> list[np.ndarray]:
        dealt, way = dataset.train.shares, f"{self.partition!r} {self.seed}"
        if way not in dealt:
            dealt[way] = self.partition.shares_of(dataset.train, self.seed)
        return dealt[way]

    def deal_held_out(self, dataset: Dataset) -> list[np.ndarray]:
        """For each client, its own among the samples that are scored."""
        owners = self.partition.client_owners(dataset.train)
        return deal_held_out(self.eval.images(dataset), dataset.train, self.shares(dataset), owners)

    def volumes(self, dataset: Dataset) -> dict[int, int]:
        return dict(enumerate(map(len, self.shares(dataset))))

    def choose_scaling(self, task: Task) -> tuple[bool, bool]:
        """Whether the network standardises its features, and whether its targets."""
        wanted = getattr(self.model, "standardise", True)
        is_whole = self.model.kind != "semantic"  # whose halves also run by themselves
        return wanted and task.has_rows, wanted and is_whole and self.task.standardises

    def _add_up_shares(self, dataset: Dataset) -> np.ndarray:
        if dataset.sums is not None:
            return dataset.sums
        if not self.is_private:
            held = dataset.train.view(np.sort(np.concatenate(self.shares(dataset))))
        elif not (held := dataset.validation):
            raise InputError(
                f"privacy.level={self.privacy.level} cannot cover the means and scales of the "
                "training data. Set data.validation, such as 0.05, whose samples are public and "
                "then give them."
            )
        return add_up(held, *self.choose_scaling(derive_task(dataset)))

    def network(self, task: Task, description: dict[str, Any] | None = None) -> nn.Module:
        """A network for the task, with random weights from the seed."""
        network = self._build_network(task, description)
        return add_scaling(network, task, *self.choose_scaling(task))

    def _build_network(self, task: Task, description: dict[str, Any] | None) -> nn.Module:
        if task.tokens and not is_own(self.model.name):
            raise InputError("Token ids need a model of your own. See docs/pretrained.md.")
        if not is_own(self.model.name):
            check_outputs(self.model, task)
        epochs = 1 if self.train.batches else self.train.epochs
        encoder = self.encoder and self.encoder.fitted(
            task.side, task.channels, self.train.batch_size, epochs
        )
        with seed_globals(self.seed, "weights"):
            if not self.model.is_foreign:
                return self.model.build(task, encoder)
            with name_faults(f"{self.model.name}.build"):
                if description:
                    network = self.model.rebuild(task, description)
                else:
                    network = self.model.build(task, encoder)
            return adapt(network, task)

    def roles(self, task: Task) -> Roles:
        """Those of a user's network come from a trial. With none at all, everything travels."""
        roles: Roles = {}
        if self.model.is_foreign:
            roles = try_out(self.network(task), task, self.model.changing)
        if any(self.choose_scaling(task)):
            network = self.network(task)
            roles = roles or Layout(network.state_dict()).roles
            roles |= dict.fromkeys(list_scaling(network), "frozen")
        return (
            roles if self.has_global_model else self.personal.mark(roles, self.network(task), task)
        )

    def initial_state(self, dataset: Dataset) -> State:
        """The weights of round 1: random, pretrained, or an earlier run's."""
        task = derive_task(dataset)
        network = self.network(task)
        if list_scaling(network):
            fit_scaling(network, self._add_up_shares(dataset))
        if self.model.init is None:
            with seed_globals(self.seed, "initialise"):
                initialise(self.model, network)
            return dict(network.state_dict())
        state = network.state_dict()
        earlier, about = RunFolder(self.model.init).load_model()
        if (columns := read_columns(about)) and dataset.columns not in ((), columns):
            raise InputError(
                f"model.init: {self.model.init} takes other columns. List its own in "
                f"data.features: {abridge(list_features(columns), 40)}."
            )
        earlier = {name: t for name, t in earlier.items() if name in state or name not in TARGETS}
        if tuple(about["classes"]) != dataset.classes:  # what depends on them starts afresh
            wider = self.network(task._replace(classes=task.classes + 1)).state_dict()
            earlier |= {name: t for name, t in state.items() if t.shape != wider[name].shape}
        for name in [*state, *earlier]:
            if name not in state or name not in earlier or state[name].shape != earlier[name].shape:
                raise InputError(
                    f"model.init: {self.model.init} is another network ({name} does not fit). "
                    "Give this run its model settings and its data.image_size."
                )
        return earlier
