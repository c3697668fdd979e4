"""The round loop. Every experiment runs through it, on every engine and on real devices."""

import math
from typing import Any

from fedsys.act.delay import objective
from fedsys.config.experiment import Experiment
from fedsys.config.task import task_of
from fedsys.data import Dataset
from fedsys.errors import RunError
from fedsys.hardware import keep_freed_memory, pick_device, thread_pool, to_device
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.recorder import Recorder
from fedsys.runtime.assembly import Assembly
from fedsys.runtime.evaluator import Evaluator
from fedsys.runtime.loading import describe_data
from fedsys.runtime.nodes.fleet import Fleet
from fedsys.runtime.records import from_record, to_record
from fedsys.updates import Rejected
from fedsys.updates.checks import is_finite

MAX_EMPTY_ROUNDS = 3


def run_rounds(fleet: Fleet, experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    """Train on the fleet and fill `folder`, from its checkpoint if it has one."""
    keep_freed_memory()
    task, rounds = task_of(dataset), experiment.rounds
    saved = Checkpoint.load(folder) or Checkpoint(
        dataset.fingerprint(), experiment.initial_state(dataset)
    )
    model = experiment.network(task).to(pick_device(experiment.train.device))
    model.load_state_dict(saved.model)
    state = to_device(model.state_dict(), fleet.device)
    arrays, empty_rounds, first = to_record(state), saved.empty_rounds, saved.round + 1
    fleet.rewind(folder.clients, saved.round)

    with (
        Recorder(folder, rounds, saved) as recorder,
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        evaluator = Evaluator(model, experiment, dataset, fleet, pool)
        parts = Assembly(experiment, task, model, fleet.clients, evaluator.validator())
        if saved.round:
            parts.load_state_dict(to_device(saved.strategy, fleet.device))

        for number in range(first, rounds + 1):
            # Sample the clients, and have them train.
            if fleet.gather() or number == first:
                parts.fit(fleet.volumes)
            config = experiment.for_nodes(folder.clients, saved.run, saved.round)
            messages = parts.strategy.configure_train(number, arrays, config, fleet.grid)
            replies = fleet.exchange(list(messages))

            # Check and decode their replies, aggregate them, and apply the step.
            try:
                aggregated, reported = parts.strategy.aggregate_train(number, replies)
            except Rejected:  # by the server's own codec, of the server's own step
                raise diverged(number, "its step") from None
            empty_rounds = 0 if aggregated else empty_rounds + 1
            arrays = aggregated or arrays
            state = from_record(arrays)
            if not all(map(is_finite, state.values())):
                raise diverged(number, "its weights")

            # Evaluate and record.
            metrics: dict[str, Any] = {"round": number, **(reported or {})}
            heatmaps = None
            if number % experiment.eval.every == 0 or number == rounds:
                metrics |= evaluator.metrics(state, config)
                heatmaps = evaluator.heatmaps()
            if not math.isfinite(metrics.get("loss", 0)):
                raise diverged(number, "its loss")
            recorder.record(metrics | objective(metrics), heatmaps)
            if empty_rounds >= min(MAX_EMPTY_ROUNDS, rounds):
                raise nothing_to_aggregate(empty_rounds, metrics, folder)

            # Checkpoint: the server's file goes last, once all that it refers to is on the disk.
            if number % experiment.checkpoint.every == 0 or number == rounds:
                with fleet.checkpointing(folder.clients, saved.round, number):
                    saved.round, saved.empty_rounds = number, empty_rounds
                    saved.model, saved.strategy = state, parts.state_dict()
                    saved.board_bytes = recorder.flush()
                    saved.save(folder)

        folder.save_model(state, task._asdict() | {"classes": dataset.classes})
        recorder.finish(evaluator.split, describe_data(experiment, dataset))


def diverged(number: int, what: str) -> RunError:
    return RunError(
        f"The model turned NaN or infinite in round {number} ({what}). "
        "Lower train.lr; or, under attack, choose a robust aggregator.name."
    )


def nothing_to_aggregate(rounds: int, metrics: dict[str, Any], folder: RunFolder) -> RunError:
    remedy = "If the clients' models turned NaN, lower train.lr."
    return RunError(
        f"Too few replies could be used in {rounds} round(s) in a row, up to round "
        f"{metrics['round']}. The reasons are in {folder.path / 'run.log'}. "
        + (remedy if metrics["rejected"] else "The devices were late: raise delay.d_max.")
    )
