"""A node's side of a run: who it is, which data it reads, and where it keeps its state."""

import json
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from flwr.app import Context, Message

from fedsys.data.dataset import Dataset
from fedsys.data.table import Table
from fedsys.errors import InputError, RunError
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import RunInfo
from fedsys.experiment.loading import warn_about
from fedsys.experiment.private import refuse_telling_data, refuse_uncovered
from fedsys.experiment.resolution import assemble
from fedsys.experiment.workspace import Workspace
from fedsys.parts.randomness import derive_seed
from fedsys.privacy.account import ACCOUNT
from fedsys.runs.memory import Memory
from fedsys.runtime.messages import read_run
from fedsys.runtime.nodes.approval import check_message, check_protection, for_nodes
from fedsys.runtime.nodes.cap import Cap
from fedsys.runtime.nodes.shared_sums import keep_cause_at_home, refuse_unlisted_categories
from fedsys.runtime.nodes.switching import state_root
from fedsys.runtime.signatures import NONCE
from fedsys.system.files import expand_home, write_atomically
from fedsys.system.plugins import look_in
from fedsys.system.terminal import log
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

STATE_SECONDS = 30 * 86_400
MOST_SKIPPED = 0.2
"""The share of its files that a device may fail to read, and still be trusted with the rest."""
_loading = threading.Lock()


class Node(NamedTuple):
    workspace: Workspace
    number: int
    """Keys its random draws."""
    memory: Memory
    cap: Cap | None

    @classmethod
    def of(cls, message: Message, context: Context) -> "Node":
        run = read_run(message)
        own = context.node_config
        path = _own_path(own)
        if cap := Cap.read():
            cap.admit(for_nodes(flatten(json.loads(run.experiment))))
        check_message(message, context)
        states = state_root(context) / f"{run.run:d}"
        with _loading:
            workspace = load_workspace(run.experiment, path, own.get("num-partitions"))
        number = _derive_number(own)
        return cls(workspace, number, Memory(states / str(number), run.checkpoint), cap)

    def answer(self, job: Job) -> Reply:
        experiment = self.workspace.experiment
        check_protection(experiment, job)
        client = self.workspace.client(self.number, self.memory, simulated=False)
        if self.cap:
            client.permit = partial(self.cap.permit, self.memory.folder)
        try:
            return client.answer(job)
        except Exception as error:
            if isinstance(error, InputError) or not experiment.is_private:
                raise
            log.exception("Training has failed.")
            raise RunError("Its training has failed. The cause is only in its own log.") from None


def load_simulated(run: RunInfo) -> Workspace:
    """For all of a run's clients. Only a simulation shares a disk with its server."""
    look_in(Path(run.project))
    return load_workspace(run.experiment, None, json.loads(run.experiment)["partition"]["clients"])


@lru_cache(maxsize=1)  # one process may serve many clients of one run
def load_workspace(config: str, own_path: Path | None, partitions: int) -> Workspace:
    """`own_path` is a device's `data-path`. With one, no path in the config is ever read."""
    planned = for_nodes(flatten(json.loads(config)))
    if not own_path:
        experiment = assemble(planned, {"partition.clients": partitions})
        return Workspace(experiment, experiment.load_data(), partitioned=True)
    own = {"data.path": own_path, "eval.split": "test"}
    refuse_uncovered(assemble(planned), on_devices=True)
    own["data.test_owners"] = None  # so that the server gets to say why it is refused
    if planned.get("data.test_path"):
        own["data.test_path"] = None
    if planned["data.path"]:  # the server scores the model itself, so nothing is held out here
        own["data.validation"] = 0
    experiment = assemble(planned, own)
    data, targets = experiment.data, experiment.task.targets
    has_tags = targets == "labels" and np.size(data.target or ()) == 1
    if not data.class_names and (targets in ("classes", "masks") or has_tags):
        raise InputError("Set data.classes, so that all devices number the classes alike.")
    holds_out = experiment.scores_clients or not planned["data.path"]
    with keep_cause_at_home(experiment.is_private or isinstance(data, Table)):
        dataset = experiment.load_data("split" if holds_out else "train")
    warn_about(dataset)  # the names of files stay in the device's own log
    with keep_cause_at_home(experiment.is_private):
        _refuse_doubts(dataset)
        if experiment.is_private:
            refuse_telling_data(experiment, dataset)
    refuse_unlisted_categories(experiment, dataset)
    return Workspace(experiment, dataset, partitioned=False)


def _refuse_doubts(dataset: Dataset) -> None:
    """Nobody reads a device's log, and its wrong labels would reach every other device's model."""
    doubts = list(dataset.remarks.warnings)
    skipped = len(dataset.skipped)
    files = skipped + len(dataset.train) + len(dataset.validation) + len(dataset.test)
    if skipped > MOST_SKIPPED * files:
        doubts.append(f"It has skipped {skipped} of its {files} files, which its own log names.")
    if doubts:
        raise InputError(f"Its data is in doubt. {' '.join(doubts)}")


def find_state(context: Context, run: int) -> Path:
    """The folder of what a real node remembers in that run."""
    return state_root(context) / f"{run:d}" / str(_derive_number(context.node_config))


def bind_signature(context: Context, run: int) -> None:
    """A signature serves one run. Under another number, a server would get a new budget for it."""
    if nonce := context.run_config.get(NONCE):
        path = state_root(context) / "signatures" / sha256(str(nonce).encode()).hexdigest()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, b"%d" % run)
        if path.read_bytes() != b"%d" % run:
            raise InputError("This signature has served another private run. Sign the run anew.")


def _derive_number(own: Mapping[str, object]) -> int:
    name = own.get("client-name")
    return derive_seed(str(name)) if name else cast(int, own.get("partition-id"))


def forget_old_runs(context: Context) -> None:
    """A node is never told that a run has ended, so it clears the state of those long silent."""
    for state in state_root(context).glob("[0-9]*/[0-9]*"):
        if state.is_dir() and time.time() - state.stat().st_mtime > STATE_SECONDS:
            for path in state.iterdir():
                if path.is_dir():
                    shutil.rmtree(path)
                elif path.name != ACCOUNT:  # what was spent stays spent
                    path.unlink()
            with suppress(OSError):
                state.rmdir()


def _own_path(own: Mapping[str, object]) -> Path | None:
    if own.get("client-name") and "data-path" in own:
        return expand_home(str(own["data-path"])).absolute()
    number = own.get("partition-id")
    count = own.get("num-partitions")
    numbered = isinstance(number, int) and isinstance(count, int) and 0 <= number < count
    if numbered and "client-name" not in own and "data-path" not in own:
        return None
    raise InputError(
        "Its --node-config needs client-name and data-path, or else num-partitions and a "
        "partition-id below that."
    )
