"""A node's side of a run: who it is, which data it reads, and where it keeps its state."""

import json
import os
import shutil
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

from flwr.app import Context, Message

from fedsys.config.files import flatten
from fedsys.config.resolution import assemble
from fedsys.errors import InputError
from fedsys.files import expanded
from fedsys.plugins import look_in
from fedsys.randomness import seed_of
from fedsys.runtime.messages import RunInfo
from fedsys.runtime.nodes.workspace import Workspace
from fedsys.training.memory import Memory

STATE_SECONDS = 30 * 86_400
SERVER_ONLY = ("aggregator.", "server_optimizer.", "metric.")
"""A node does not read these sections, so it needs no plug-in of theirs."""
_loading = threading.Lock()


class Node(NamedTuple):
    workspace: Workspace
    number: int
    """Keys its random draws."""
    memory: Memory

    @classmethod
    def of(cls, message: Message, context: Context, simulated: bool) -> "Node":
        run = RunInfo.of(message)
        own = context.node_config
        path = _own_path(own)
        if simulated:  # only a simulation shares a disk with its server, and is told of paths
            look_in(Path(run.project))
            states = Path(run.memory)
        else:
            states = _state_root(own) / f"{run.run:d}"
        with _loading:
            workspace = workspace_of(run.experiment, path, own.get("num-partitions"))
        number = seed_of(str(own["client-name"])) if path else cast(int, own["partition-id"])
        return cls(workspace, number, Memory(states / str(number), run.checkpoint))


@lru_cache(maxsize=1)  # one process may serve many clients of one run
def workspace_of(config: str, own_path: Path | None, partitions: int) -> Workspace:
    """`own_path` is a device's `data-path`. With one, no path in the config is ever read."""
    planned = flatten(json.loads(config))
    planned = {key: value for key, value in planned.items() if not key.startswith(SERVER_ONLY)}
    if not own_path:
        experiment = assemble(planned, {"partition.clients": partitions})
        return Workspace(experiment, experiment.data.load(experiment.seed), partitioned=True)
    own = {"data.path": own_path, "data.validation": 0, "eval.split": "test"}
    own["data.test_owners"] = None  # so that the server gets to say why it is refused
    experiment = assemble(planned, own)
    if not experiment.data.class_names:
        raise InputError("Set data.classes, so that all devices number the classes alike.")
    # A server with a data.path tests the model itself, so nothing need be held out here.
    dataset = experiment.data.load(experiment.seed, "train" if planned["data.path"] else "split")
    return Workspace(experiment, dataset, partitioned=False)


def forget_old_runs(context: Context) -> None:
    """A node is never told that a run has ended, so it clears the state of those long silent."""
    for state in _state_root(context.node_config).glob("[0-9]*/[0-9]*"):
        if state.is_dir() and time.time() - state.stat().st_mtime > STATE_SECONDS:
            shutil.rmtree(state)


def models_folder(context: Context) -> Path:
    own = context.node_config
    return expanded(str(own.get("model-path", _state_root(own) / "models")))


def _own_path(own: Mapping[str, object]) -> Path | None:
    if own.get("client-name") and "data-path" in own:
        return expanded(str(own["data-path"])).absolute()
    number = own.get("partition-id")
    count = own.get("num-partitions")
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
