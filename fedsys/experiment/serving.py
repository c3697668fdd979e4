"""The server's side of a run: from its folder to the round loop, and back."""

import logging
from dataclasses import replace
from functools import partial

from fedsys.data import Dataset
from fedsys.evaluation.evaluator import Evaluator
from fedsys.experiment.assembly import Assembly
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import Fleet, run_info
from fedsys.experiment.loading import describe_data
from fedsys.experiment.schema import Experiment
from fedsys.parts.state import snapshot
from fedsys.round.loop import run_rounds
from fedsys.round.types import ServerState
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.recorder import Recorder
from fedsys.spiking.energy import reproduces_paper
from fedsys.system.hardware import (
    keep_freed_memory,
    naming_gpu_memory,
    pick_device,
    thread_pool,
    to_device,
)
from fedsys.tasks.alarms import NOISELESS_THRESHOLD, THRESHOLD
from fedsys.tasks.base import task_of
from fedsys.updates.sharing import Sharing

log = logging.getLogger("fedsys")


@naming_gpu_memory()
def serve(
    fleet: Fleet, experiment: Experiment, dataset: Dataset, folder: RunFolder, quorum: float = 0
) -> None:
    """Train on the fleet and fill `folder`, from its checkpoint if it has one.

    Without deploy.min_replies, a round needs replies from the share `quorum` of those it asks.
    """
    keep_freed_memory()
    task = task_of(dataset)
    saved = Checkpoint.load(folder) or Checkpoint(
        dataset.fingerprint(), experiment.initial_state(dataset), roles=experiment.roles(task)
    )
    model = experiment.network(task).to(pick_device(experiment.train.device))
    model.load_state_dict(saved.model)
    sharing = fleet.sharing = Sharing.of(saved.roles, model.state_dict())
    state = ServerState(
        saved.round,
        snapshot(sharing.travelling(model.state_dict()), fleet.device),
        to_device(saved.strategy, fleet.device),
        saved.empty_rounds,
    )
    fleet.rewind(run_info(experiment, folder.clients, saved.run, saved.round))

    def checkpoint(state: ServerState) -> None:
        """The server's file goes last, once all that it refers to is on the disk."""
        if state.round % experiment.checkpoint.every == 0 or state.round == experiment.rounds:
            with fleet.checkpointing(state.round) as clients:
                replace(
                    saved,
                    model=sharing.whole(model, state.model),
                    strategy=state.tensors,
                    round=state.round,
                    empty_rounds=state.empty_rounds,
                    clients=clients,
                    board_bytes=recorder.flush(),
                ).save(folder)

    with (
        Recorder(folder, experiment.rounds, saved) as recorder,
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        evaluator = Evaluator(
            model,
            task,
            dataset,
            experiment.eval,
            experiment.metric,
            experiment.seed,
            pool,
            on_devices=partial(fleet.score, classes=task.classes),
            sharing=sharing,
            owners=experiment.partition.client_owners(dataset.train),
            has_alarm=experiment.has_alarm(dataset.classes),
        )
        validate = evaluator.validation_accuracy if dataset.validation else None
        assembly = Assembly(experiment, task, model, saved.roles, validate, quorum)
        for caveat in assembly.server.method.caveats():
            log.info("%s", caveat)

        state = run_rounds(
            state, experiment.rounds, fleet, assembly.server_for, evaluator, recorder, checkpoint
        )
        last = folder.rounds()[-1]
        alarm = {name: last[name] for name in (THRESHOLD, NOISELESS_THRESHOLD) if name in last}
        folder.save_model(
            sharing.whole(model, state.model), task._asdict() | {"classes": dataset.classes} | alarm
        )
        as_paper = reproduces_paper(flatten(experiment.as_config()))
        recorder.finish(evaluator.split, describe_data(experiment, dataset), as_paper)
