"""The server's side of a run: from its folder to the round loop, and back."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property

import torch
from torch import nn

from fedsys.data import Dataset
from fedsys.evaluation.view import View, compute_outputs
from fedsys.experiment.assembly import assemble_observers, assemble_server
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import Fleet, run_info
from fedsys.experiment.loading import describe_data
from fedsys.experiment.resume import load_checkpoint
from fedsys.experiment.schema import Experiment
from fedsys.parts.context import Context
from fedsys.parts.layout import Sharing
from fedsys.parts.state import State, snapshot
from fedsys.round.loop import run_rounds
from fedsys.round.server import ServerState
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import Memories, ServerMemories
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


class Networks:
    """The server's own network, which it scores, and a spare one that it lends to parts."""

    def __init__(
        self, experiment: Experiment, dataset: Dataset, saved: Checkpoint, pool: Executor
    ) -> None:
        self.experiment = experiment
        self.dataset = dataset
        self.pool = pool
        self.own = self._build()
        self.own.load_state_dict(saved.model)
        self.sharing = Sharing.of(saved.roles, self.own.state_dict())

    def look(self, context: Context) -> View | None:
        """At the model that a round has ended with, if that is to be scored."""
        experiment = self.experiment
        is_last = context.round == experiment.rounds
        if context.round % experiment.eval.every and not is_last:
            return None
        self.sharing.load(self.own, context.layout.state)
        settings = experiment.eval, experiment.objective
        return View(self.own, self.dataset, *settings, self.pool, context, is_last)

    def validate(self, model: State) -> float:
        objective, samples = self.experiment.objective, self.dataset.validation
        self.sharing.load(self.own, model)
        outputs = compute_outputs(self.own, samples, self.pool)
        return objective.judge(outputs, torch.tensor(samples.labels))[objective.headline]

    def load_spare(self, model: State) -> nn.Module:
        self.sharing.load(self._spare, model)
        self._spare.zero_grad()
        return self._spare.eval()

    @cached_property
    def _spare(self) -> nn.Module:
        return self._build()

    def _build(self) -> nn.Module:
        device = pick_device(self.experiment.train.device)
        return self.experiment.network(derive_task(self.dataset)).to(device)


@name_gpu_memory()
def serve(
    fleet: Fleet, experiment: Experiment, dataset: Dataset, folder: RunFolder, quorum: float = 0
) -> None:
    """Train on the fleet and fill `folder`, from its checkpoint if it has one."""
    keep_freed_memory()
    task = derive_task(dataset)
    saved = load_checkpoint(experiment, folder) or Checkpoint(
        dataset.fingerprint(), experiment.initial_state(dataset), roles=experiment.roles(task)
    )
    recorder = Recorder(folder, experiment.rounds, saved)
    with (
        write_log(folder),
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        networks = Networks(experiment, dataset, saved, pool)
        network, sharing = networks.own, networks.sharing
        fleet.begin(run_info(experiment, folder.clients, saved.run, saved.round), sharing)
        by_client = ServerMemories(Memories(folder.by_client, saved.round), fleet.device)
        by_client |= {
            c: to_device(saved.unwritten.pop(c), fleet.device) for c in [*saved.unwritten]
        }
        model = snapshot(sharing.travelling(network.state_dict()), fleet.device)
        tensors = to_device(saved.strategy, fleet.device)
        state = ServerState(saved.round, model, tensors, by_client, saved.empty_rounds)

        def checkpoint() -> None:
            """The server's file goes last, once all that it refers to is on the disk."""
            if state.round % experiment.checkpoint.every == 0 or state.round == experiment.rounds:
                with (
                    fleet.memories.checkpointing(state.round) as of_clients,
                    by_client.checkpointing(state.round) as of_server,
                ):
                    replace(
                        saved,
                        model=sharing.whole(network, state.model),
                        strategy=state.tensors,
                        round=state.round,
                        empty_rounds=state.empty_rounds,
                        clients=of_clients,
                        by_client=of_server,
                        board_bytes=recorder.flush(),
                    ).save(folder)

        server = replace(
            assemble_server(experiment, dataset, network, saved.roles, quorum),
            load_network=networks.load_spare,
            validate=networks.validate if dataset.validation else None,
        )
        observers = assemble_observers(experiment, dataset, fleet.score)
        run_rounds(server, state, fleet, networks.look, observers, recorder, checkpoint)

        last = folder.rounds()[-1]
        about = task._asdict() | {"classes": dataset.classes}
        about |= {name: last[name] for name in (THRESHOLD, NOISELESS_THRESHOLD) if name in last}
        folder.save_model(sharing.whole(network, state.model), about)
        split = experiment.eval.split if dataset.test else "held-out"
        as_paper = reproduces_paper(flatten(experiment.as_config()))
        recorder.finish(split, describe_data(experiment, dataset), as_paper)
