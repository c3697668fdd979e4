"""An experiment: one choice on each axis."""

import json
import threading
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from flwr.app import ConfigRecord
from pydantic import Field, model_validator
from torch import nn

from attacks.settings import ATTACKS, Attack, NoAttack
from clients import Training
from fedsys.aggregation import AGGREGATORS, Aggregator
from fedsys.app.members import Deployment
from fedsys.data import Data, Dataset
from fedsys.data.partitions import PARTITIONS, Partition
from fedsys.errors import InputError
from fedsys.hardware import cores, pick_device
from fedsys.models import MODELS, Model, Task
from fedsys.randomness import seed_of
from fedsys.runs.evaluation import Evaluation
from fedsys.semantic import DelayModel
from fedsys.settings import Settings
from fedsys.spiking.encoders import ENCODERS, Encoder
from strategies.planning import ACTSettings, NoACT
from strategies.settings import STRATEGIES, StrategySettings

# Each section's possible settings. Their first field picks one, and the first is the default.
SECTIONS: dict[str, tuple[type[Settings], ...]] = {
    "data": (Data,),
    "partition": PARTITIONS,
    "model": MODELS,
    "encoder": ENCODERS,
    "train": (Training,),
    "strategy": STRATEGIES,
    "act": (NoACT, ACTSettings),
    "delay": (DelayModel,),
    "attack": ATTACKS,
    "aggregator": AGGREGATORS,
    "eval": (Evaluation,),
    "deploy": (Deployment,),
}
_global_generator = threading.Lock()  # torch's layers draw their weights from it


class Experiment(Settings):
    seed: int = Field(0, ge=0)
    """Fixes every random draw."""
    rounds: int = Field(10, ge=1, le=10_000_000)
    """The number of rounds."""
    workers: int | None = Field(None, ge=1, le=4096)
    """Clients that train at once: by default, what the cores allow. No result depends on it."""

    data: Data
    partition: Partition
    model: Model
    encoder: Encoder | None = None
    train: Training
    strategy: StrategySettings
    act: NoACT | ACTSettings
    delay: DelayModel
    attack: Attack | NoAttack
    aggregator: Aggregator
    eval: Evaluation
    deploy: Deployment

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.eval.split == "validation" and not self.data.validation:
            raise InputError("eval.split=validation needs images: set data.validation, say to 0.2.")
        return self

    def clients_per_round(self) -> int:
        return max(self.deploy.min_replies, round(self.strategy.fraction * self.partition.clients))

    def as_config(self) -> dict[str, Any]:
        """Every setting that is read, nested as in a config file."""
        config = self.model_dump(mode="json", exclude=set(SECTIONS))
        for name in SECTIONS:
            if section := getattr(self, name):
                config[name] = section.model_dump(mode="json", exclude=set(section.idle()))
        return config

    def worker_count(self) -> int:
        return self.workers or max(1, cores() // self.train.threads)

    def shares(self, dataset: Dataset) -> list[np.ndarray]:
        return self.partition.shares(dataset.train.labels, self.seed)

    def volumes(self, dataset: Dataset) -> dict[int, int]:
        return dict(enumerate(map(len, self.shares(dataset))))

    def for_nodes(self, memory: Path | None = None) -> ConfigRecord:
        """What goes with every message. Simulated clients keep their state under `memory`."""
        return ConfigRecord({"experiment": json.dumps(self.as_config()), "memory": str(memory)})

    def network(self, task: Task) -> nn.Module:
        """A network for the task, with random weights from the seed."""
        epochs = 1 if self.train.batches else self.train.epochs
        encoder = self.encoder and self.encoder.fitted(
            task.side, task.channels, self.train.batch_size, epochs
        )
        with _global_generator, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed_of(self.seed, "weights"))
            return self.model.build(task, encoder)

    def initial_network(self, task: Task) -> nn.Module:
        """The network of round 1, on its device."""
        network = self.network(task)
        self.model.initialise(network)
        return network.to(pick_device(self.train.device))


def task_of(dataset: Dataset) -> Task:
    if dataset.train.are_frames:
        _, frames, channels, side, _ = dataset.train.pixels.shape
        return Task(channels, side, len(dataset.classes), frames)
    _, side, _, channels = dataset.train.pixels.shape
    return Task(channels, side, len(dataset.classes))
