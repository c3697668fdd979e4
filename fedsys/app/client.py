"""The ClientApp. One process may serve many clients, so it keeps only what they all share."""

import json
import sys
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

from clients import Client, Memory, SemanticClient, SpikingClient
from fedsys.app.config import assemble
from fedsys.app.experiment import Experiment, task_of
from fedsys.app.internals import keep_ray_private
from fedsys.app.layers import flatten
from fedsys.data import Dataset
from fedsys.hardware import keep_freed_memory

# Flower's simulation imports this module just before it starts Ray.
if "flwr.simulation" in sys.modules:
    keep_ray_private()

CLIENTS = {"conventional": Client, "spiking": SpikingClient, "semantic": SemanticClient}

app = ClientApp()
_loading = threading.Lock()


@app.query()
def introduce(message: Message, context: Context) -> Message:
    answer = {key: context.node_config[key] for key in ("partition-id", "num-partitions")}
    return Message(RecordDict({"client": ConfigRecord(dict(answer))}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    config = message.content["config"]
    with _loading:
        run = _run(str(config["experiment"]), str(config["memory"]))
    client = run.client(int(context.node_config["partition-id"]))
    client.simulated = "inprocess" in context.node_config or "flwr.simulation" in sys.modules
    return client.train(message)


class _Run:
    """What is worth keeping between messages: the data, and a network for each thread."""

    def __init__(self, experiment: Experiment, memory: Path) -> None:
        self.experiment, self.memory = experiment, memory
        self.dataset: Dataset = experiment.data.load(experiment.seed)
        self.shares: list[np.ndarray] = experiment.shares(self.dataset)
        self._networks: dict[int, nn.Module] = {}
        keep_freed_memory()

    def client(self, number: int) -> Client:
        experiment, thread = self.experiment, threading.get_ident()
        if thread not in self._networks:
            torch.set_num_threads(experiment.train.threads)
            self._networks[thread] = experiment.network(task_of(self.dataset))
        return CLIENTS[experiment.model.kind](
            self._networks[thread],
            self.dataset.train[self.shares[number]],
            experiment.train,
            Memory(self.memory / str(number)),
            number,
            experiment.seed,
            experiment.rounds,
        )


@lru_cache(maxsize=1)
def _run(experiment: str, memory: str) -> _Run:
    return _Run(assemble(flatten(json.loads(experiment))), Path(memory))


def forget() -> None:
    """Free the last run's data, in a process that outlives the run."""
    _run.cache_clear()
