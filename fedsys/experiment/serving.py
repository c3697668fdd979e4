"""The server's side of a run: from its folder to the round loop, and back."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from fedsys.data import Dataset
from fedsys.data.readers.sheet import write_columns
from fedsys.errors import Diverged, InputError, Rejected, RunError
from fedsys.evaluation.metrics import describe_guarantee
from fedsys.evaluation.view import View, compute_outputs
from fedsys.experiment.assembly import assemble_observers, assemble_server
from fedsys.experiment.cohorts import choose_cohort_size
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import Fleet, run_info
from fedsys.experiment.loading import describe_data
from fedsys.experiment.private import protect, settle_terms
from fedsys.experiment.resume import load_checkpoint
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace, choose_client
from fedsys.parts.layout import Layout, Sharing
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State, checksum, is_finite, snapshot
from fedsys.privacy.account import ACCOUNT
from fedsys.privacy.settings import Private
from fedsys.round.flights import pack_flights, take_flights
from fedsys.round.loop import play_round
from fedsys.round.server import Round, Server, ServerState
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import LentMemory, Memories, ServerMemories
from fedsys.runs.recorder import Recorder, write_log
from fedsys.spiking.energy import reproduces_paper
from fedsys.system.hardware import (
    keep_freed_memory,
    name_gpu_memory,
    pick_device,
    thread_pool,
    to_device,
)
from fedsys.tasks.alarms import NOISELESS_THRESHOLD, THRESHOLD
from fedsys.tasks.base import derive_task
from fedsys.training.hooks import Job

MAX_EMPTY_ROUNDS = 3
TRUSTED = "trusted/"


class Networks:
    """The server's own network, which it scores, and a spare one that it lends to parts."""

    def __init__(
        self, experiment: Experiment, dataset: Dataset, saved: Checkpoint, pool: Executor
    ) -> None:
        self.experiment = experiment
        self.dataset = dataset
        self.pool = pool
        task, device = derive_task(dataset), pick_device(experiment.train.device)
        self.own = experiment.network(task).to(device)
        self._spare = cache(lambda: experiment.network(task).to(device))
        self.own.load_state_dict(saved.model)
        self.sharing = Sharing.of(saved.roles, self.own.state_dict())

    def validate(self, model: State) -> float:
        objective, samples = self.experiment.task, self.dataset.validation
        self.sharing.load(self.own, model)
        outputs = compute_outputs(self.own, samples, self.pool)
        return objective.judge(outputs, torch.tensor(samples.labels))[objective.headline] or 0

    def train_trusted(self, state: ServerState, samples: int) -> Tensor:
        """As one more client would. It remembers its momentum among the server's tensors."""
        experiment, validation = self.experiment, self.dataset.validation
        order = numpy_generator(experiment.seed, TRUSTED).permutation(len(validation))
        client = choose_client(experiment)(
            self._spare(),
            validation[order[:samples]],
            experiment.train,
            LentMemory(state.tensors, TRUSTED),
            experiment.partition.clients,
            experiment.seed,
            experiment.rounds,
            sharing=self.sharing,
            objective=experiment.task,
        )
        model = Layout(state.model, self.sharing.roles)
        reply = client.answer(Job(client.number, state.round + 1, state.model), model.flat.device)
        return model.flatten(reply.arrays) - model.flat

    def load_spare(self, model: State) -> nn.Module:
        self.sharing.load(spare := self._spare(), model)
        spare.zero_grad()
        return spare.eval()


@name_gpu_memory()
def serve(
    fleet: Fleet, experiment: Experiment, dataset: Dataset, folder: RunFolder, quorum: float = 0
) -> None:
    """Train on the fleet and fill `folder`, from its checkpoint if it has one."""
    keep_freed_memory()
    task = derive_task(dataset)
    saved = load_checkpoint(experiment, folder) or Checkpoint(
        experiment.fingerprint(dataset),
        experiment.initial_state(dataset),
        roles=experiment.roles(task),
    )
    recorder = Recorder(folder, experiment.rounds, saved, experiment.headline)
    with (
        write_log(folder),
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        networks = Networks(experiment, dataset, saved, pool)
        network, sharing = networks.own, networks.sharing
        workspace = Workspace(experiment, dataset, True, sharing) if fleet.simulates else None
        fleet.begin(
            run_info(experiment, folder.clients, saved.run, saved.round), sharing, workspace
        )
        by_client = ServerMemories(Memories(folder.by_client, saved.round), fleet.device)
        by_client |= {
            c: to_device(saved.unwritten.pop(c), fleet.device) for c in [*saved.unwritten]
        }
        model = snapshot(sharing.travelling(network.state_dict()), fleet.device)
        tensors = to_device(saved.strategy, fleet.device)
        flights = take_flights(tensors)
        state = ServerState(saved.round, model, tensors, by_client, saved.empty_rounds, flights)

        def checkpoint() -> None:
            """The server's file goes last, once all that it refers to is on the disk."""
            with (
                fleet.memories.checkpointing(state.round) as of_clients,
                by_client.checkpointing(state.round) as of_server,
            ):
                replace(
                    saved,
                    model=sharing.whole(network, state.model),
                    strategy=state.tensors | pack_flights(state.flights),
                    round=state.round,
                    empty_rounds=state.empty_rounds,
                    clients=of_clients,
                    by_client=of_server,
                    board_bytes=recorder.flush(),
                ).save(folder)

        sums_securely = fleet.sums_securely or experiment.privacy.secure_sum is True
        server = replace(
            assemble_server(experiment, dataset, network, saved.roles, quorum, 1 + sums_securely),
            load_network=networks.load_spare,
            train_trusted=networks.train_trusted,
            validate=networks.validate
            if dataset.validation and experiment.has_global_model
            else None,
        )
        server = protect(server, experiment, folder.checkpoint.with_name(ACCOUNT))
        if experiment.delay.path:
            _hold_to_table(server, state, experiment)
        if experiment.is_private and not state.round:
            checkpoint()  # it names the run, under which devices keep their accounts
        if workspace:
            fleet.together = choose_cohort_size(workspace)
        if sums_securely:
            fleet.terms = settle_terms(experiment, fleet.run, fleet.peers)
        observers = assemble_observers(experiment, dataset, fleet, folder)
        while state.round < experiment.rounds:
            round = _play_or_explain(server, state, fleet)
            context = replace(round.context, layout=Layout(state.model, saved.roles))
            settings = experiment.eval, experiment.task, pool, context
            view = View(network, dataset, *settings, state.round == server.rounds, round.metrics)
            if state.round % experiment.eval.every == 0 or view.is_last:
                sharing.load(network, state.model)
                for observe in observers:
                    observe(view)
            if not math.isfinite(
                round.metrics.get("loss", 0) + round.metrics.get("personal_loss", 0)
            ):
                raise _diverged(state.round, "its loss")
            recorder.record({"round": state.round} | round.report(), view.pictures)
            _check_progress(state, round.metrics, experiment.rounds, folder)
            if state.round % experiment.checkpoint.every == 0 or view.is_last:
                checkpoint()

        last = folder.rounds()[-1]
        about = task._asdict() | {"classes": dataset.classes} | write_columns(dataset.columns)
        if task.targets == "classes":
            del about["targets"]
        if not task.tokens:
            del about["tokens"]
        if description := experiment.model.describe(network):
            about["description"] = description
        if experiment.is_personal:
            about["personal"] = {"round": state.round, "has_global": experiment.has_global_model}
        about |= {name: last[name] for name in (THRESHOLD, NOISELESS_THRESHOLD) if name in last}
        folder.save_model(sharing.whole(network, state.model), about)
        split = experiment.eval.split if dataset.test else "held-out"
        as_paper = reproduces_paper(flatten(experiment.as_config()))
        guarantee = ""
        if isinstance(privacy := experiment.privacy, Private) and "epsilon" in last:
            guarantee = describe_guarantee(privacy.level, last["epsilon"], privacy.delta)
        recorder.finish(split, describe_data(experiment, dataset), as_paper, guarantee)


def _hold_to_table(server: Server, state: ServerState, experiment: Experiment) -> None:
    """The config names only the table's path, so the checkpoint notes what it held."""
    found = checksum({"devices": torch.tensor(server.devices, dtype=torch.float32)})
    if state.tensors.setdefault("devices", torch.tensor(found)) != found:
        raise InputError(f"Cannot resume: {experiment.delay.path} has other devices than it had.")


def _play_or_explain(server: Server, state: ServerState, fleet: Fleet) -> Round:
    try:
        round = play_round(server, state, fleet)
    except Rejected:  # by the server's own codec, of the server's own step
        raise _diverged(state.round + 1, "its step") from None
    if not all(map(is_finite, state.model.values())):
        raise _diverged(state.round, "its weights")
    return round


def _check_progress(
    state: ServerState, metrics: Mapping[str, Any], rounds: int, folder: RunFolder
) -> None:
    if state.empty_rounds < min(MAX_EMPTY_ROUNDS, rounds):
        return
    problem = (
        f"Too few replies could be used in {state.empty_rounds} round(s) in a row, up to round "
        f"{state.round}. The reasons are in {folder.path / 'run.log'}."
    )
    if "missing" in metrics:
        raise RunError(
            f"{problem} {metrics['missing']} device(s) failed, or did not reply in time. If they "
            "or their links are slow, raise deploy.timeout; to go on without them, lower "
            "deploy.min_replies. Then resume the run."
        )
    if metrics.get("rejected"):
        raise Diverged(f"{problem} If the clients' models turned NaN, lower train.lr.")
    if metrics.get("late"):
        raise RunError(f"{problem} The devices were late: raise delay.d_max.")
    raise RunError(f"{problem} A robust rule needs three devices. Resume when they are online.")


def _diverged(number: int, what: str) -> Diverged:
    return Diverged(
        f"The model turned NaN or infinite in round {number} ({what}). "
        "Lower train.lr; or, under attack, choose a robust aggregator.name."
    )
