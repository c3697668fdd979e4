"""A node's side of a run: which data it reads, where it keeps its state, and its network."""

import json
import os
import shutil
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import torch
from flwr.app import ConfigRecord, Context
from torch import nn

from clients import Client, Memory, SemanticClient, SpikingClient
from fedsys.config.files import flatten
from fedsys.config.resolution import assemble
from fedsys.config.task import task_of
from fedsys.data import Images
from fedsys.errors import InputError
from fedsys.files import expanded
from fedsys.hardware import keep_freed_memory
from fedsys.plugins import look_in
from fedsys.randomness import seed_of
from fedsys.runtime.patches import in_flower_simulation
from fedsys.training.memory import HeldMemory

CLIENTS = {"conventional": Client, "spiking": SpikingClient, "semantic": SemanticClient}
STATE_SECONDS = 30 * 86_400


class Workspace:
    """What is worth keeping between messages: the data, and a network for each thread.

    `own_path` is a device's `data-path`. With one, no path in the experiment is ever read.
    """

    def __init__(self, experiment: str, own_path: Path | None, partitions: int) -> None:
        planned = flatten(json.loads(experiment))
        if own_path:
            own = {"data.path": own_path, "data.validation": 0, "eval.split": "test"}
            self.experiment = e = assemble(planned, own)
            if not e.data.class_names:
                raise InputError("Set data.classes, so that all devices number the classes alike.")
            # A server with a data.path tests the model itself, so nothing need be held out here.
            self.dataset = e.data.load(e.seed, "train" if planned["data.path"] else "split")
        else:
            self.experiment = e = assemble(planned, {"partition.clients": partitions})
            self.dataset = e.data.load(e.seed)
            self.shares = e.shares(self.dataset)
        self._networks: dict[int, nn.Module] = {}
        keep_freed_memory()

    def network(self) -> nn.Module:
        thread = threading.get_ident()
        if thread not in self._networks:
            torch.set_num_threads(self.experiment.train.threads)
            self._networks[thread] = self.experiment.network(task_of(self.dataset))
        return self._networks[thread]


_loading = threading.Lock()
workspace_of = lru_cache(maxsize=1)(Workspace)  # one process may serve many clients of one run


class Node(NamedTuple):
    held: Workspace
    number: int
    """Keys its random draws."""
    images: Images
    memory: Memory
    simulated: bool

    @classmethod
    def of(cls, config: ConfigRecord, context: Context) -> "Node":
        own, simulated = context.node_config, is_simulated(context)
        path = _own_path(own)
        if simulated:  # only a simulation shares a disk with its server, and is told of paths
            look_in(Path(str(config["project"])))
            states = Path(str(config["memory"]))
        else:
            states = _state_root(own) / f"{cast(int, config['run']):d}"
        with _loading:
            held = workspace_of(str(config["experiment"]), path, own.get("num-partitions"))
        if path:
            number = seed_of(str(own["client-name"]))
            images = held.dataset.train.subsampled(held.experiment.partition.max_samples)
        else:
            number = cast(int, own["partition-id"])
            images = held.dataset.train[held.shares[number]]
        kind = HeldMemory if "inprocess" in own else Memory
        memory = kind(states / str(number), cast(int, config["checkpoint"]))
        return cls(held, number, images, memory, simulated)

    def client(self) -> Client:
        e = self.held.experiment
        return CLIENTS[e.model.kind](
            self.held.network(),
            self.images,
            e.train,
            self.memory,
            self.number,
            e.seed,
            e.rounds,
            self.simulated,
        )


def is_simulated(context: Context) -> bool:
    return "inprocess" in context.node_config or in_flower_simulation()


def forget_old_runs(context: Context) -> None:
    """A node is never told that a run has ended, so it clears the state of those long silent."""
    for state in _state_root(context.node_config).glob("[0-9]*/[0-9]*"):
        if state.is_dir() and time.time() - state.stat().st_mtime > STATE_SECONDS:
            shutil.rmtree(state)


def _own_path(own: Mapping[str, object]) -> Path | None:
    if own.get("client-name") and "data-path" in own:
        return expanded(str(own["data-path"])).absolute()
    number, count = own.get("partition-id"), own.get("num-partitions")
    numbered = isinstance(number, int) and isinstance(count, int) and 0 <= number < count
    if numbered and "client-name" not in own and "data-path" not in own:
        return None
    raise InputError(
        "Its --node-config needs client-name and data-path, or else num-partitions and a "
        "partition-id below that."
    )


def _state_root(own: Mapping[str, object]) -> Path:
    default = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return expanded(str(own.get("state-path", default))) / "fedsys"
