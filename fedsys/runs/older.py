"""Checkpoints of formats 1 and 2, as today's. A run's folder changes only at its next checkpoint.

Neither has a checksum, and both have what the server knows of each client in its one file. Format
1 does not list the clients' files.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from safetensors import SafetensorError

from fedsys.parts.state import State, select
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import Memory, Written

OF_A_CLIENT = re.compile(r"(codec|colluder)/(\d+)/(.+)")
COUNTED = re.compile(r"algorithm/counted/(\d+)")
"""SCAFFOLD's."""
NO_FILE = [0, 0]
"""No state is of round 0, so a checkpoint that lists this for a client is refused."""


def is_older(fields: Mapping[str, Any]) -> bool:
    return fields.get("format") in (1, 2) and "checksum" not in fields


def upgrade(
    folder: RunFolder,
    tensors: State,
    fields: Mapping[str, Any],
    config: Mapping[str, Any],
    attackers: Collection[int],
    is_scaffold: bool,
) -> Checkpoint:
    """`config` is the run's, flat."""
    rest = {name: value for name, value in fields.items() if name != "format"}
    saved = Checkpoint(model=select("model/", tensors), **rest)
    saved.unwritten = defaultdict(dict)
    for name, tensor in select("strategy/", tensors).items():
        if own := OF_A_CLIENT.fullmatch(name):
            saved.unwritten[int(own[2])][f"{own[1]}/{own[3]}"] = tensor
        elif is_scaffold and (own := COUNTED.fullmatch(name)):
            saved.unwritten[int(own[1])]["algorithm/counted"] = tensor
        else:
            saved.strategy[name] = tensor
    if fields.get("clients") is None:
        expected = _infer_trained(folder, saved.round, config) - set(attackers)  # some never train
        saved.clients = _list_clients(folder, saved.round, expected)
    return saved


def _infer_trained(folder: RunFolder, done: int, config: Mapping[str, Any]) -> set[int]:
    """The clients that must have a state."""
    keeping = ("train.momentum", "train.batches", "strategy.error_feedback")
    if not (any(map(config.get, keeping)) or config["strategy.name"] == "stc"):
        return set()
    prefix = "modelled_device_delay/"
    # A client whose every update was NaN has kept nothing, so only rounds without such count.
    sound = (row for row in folder.rounds() if row["round"] <= done and not row["rejected"])
    return {int(key.removeprefix(prefix)) for row in sound for key in row if key.startswith(prefix)}


def _list_clients(folder: RunFolder, done: int, expected: set[int]) -> Written:
    """A file that cannot be read gets a wrong checksum."""
    written = {str(client): NO_FILE for client in sorted(expected)}
    for own in folder.clients.glob("[0-9]*"):
        memory = Memory(own)
        if found := memory.written(done):
            written[own.name] = found
        try:
            memory.recall(done + 1)
        except (OSError, SafetensorError):
            written[own.name] = [found[0], -1]
    return written
