"""The round loop. Every experiment runs through it, on every engine."""

import json
import math
import shutil
from typing import Any

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fedsys.app.assembly import build_strategy
from fedsys.app.experiment import Experiment, task_of
from fedsys.data import Dataset
from fedsys.errors import RunError
from fedsys.hardware import keep_freed_memory, thread_pool
from fedsys.runs import RunFolder
from fedsys.runs.evaluation import score
from fedsys.runs.panels import Classifier
from fedsys.runs.recorder import Recorder
from fedsys.updates import Rejected, State
from fedsys.updates.checks import is_finite
from fedsys.updates.wire import from_record, to_record

MAX_EMPTY_ROUNDS = 3
DELAY_WEIGHT = 1e-3  # in XSFL's objective: loss + weight · total delay


def run_rounds(
    grid: Grid, clients: dict[int, int], experiment: Experiment, dataset: Dataset, folder: RunFolder
) -> None:
    """Train on the nodes in `clients`, which gives each its client's number, and fill `folder`."""
    keep_freed_memory()
    task, rounds, empty_rounds = task_of(dataset), experiment.rounds, 0
    model = experiment.initial_network(task)
    arrays = to_record(model.state_dict())
    volumes = [len(share) for share in experiment.shares(dataset)]
    config = ConfigRecord(
        {"experiment": json.dumps(experiment.as_config()), "memory": str(folder.clients)}
    )

    def validate(state: State) -> float:
        model.load_state_dict(state)
        return score(model, dataset.validation, pool)["accuracy"]

    with (
        Recorder(folder, rounds) as recorder,
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        strategy = build_strategy(experiment, dataset, model, clients, validate)
        for number in range(1, rounds + 1):
            messages = list(strategy.configure_train(number, arrays, config, grid))
            # Longest first, so that no worker is left alone with a big client at the end.
            messages.sort(key=lambda message: -volumes[clients[message.metadata.dst_node_id]])
            replies = exchange(grid, messages)
            try:
                aggregated, reported = strategy.aggregate_train(number, replies)
            except Rejected:  # by the server's own codec, of the server's own step
                raise diverged(number, "its step") from None
            metrics: dict[str, Any] = {"round": number, **(reported or {})}

            empty_rounds = 0 if aggregated else empty_rounds + 1
            arrays = aggregated or arrays
            state = from_record(arrays)
            if not all(map(is_finite, state.values())):
                raise diverged(number, "its weights")

            if number % experiment.eval.every == 0 or number == rounds:
                model.load_state_dict(state)
                metrics |= experiment.eval(model, dataset, pool)
                if not math.isfinite(metrics["loss"]):
                    raise diverged(number, "its loss")
                delay = metrics["modelled_total_delay"]
                metrics["modelled_objective"] = metrics["loss"] + DELAY_WEIGHT * delay
                if experiment.model.kind == "semantic":
                    classifier = Classifier(model, task, dataset.classes)
                    recorder.show_heatmaps(number, classifier, experiment.eval.images(dataset))
            recorder.record(metrics)
            if empty_rounds == min(MAX_EMPTY_ROUNDS, rounds):
                raise nothing_to_aggregate(empty_rounds, metrics, folder)

        shutil.rmtree(folder.clients, ignore_errors=True)
        folder.save_model(state, task._asdict() | {"classes": dataset.classes})
        recorder.finish(metrics, experiment.eval.split)


def exchange(grid: Grid, messages: list[Message]) -> list[Message]:
    replies = list(grid.send_and_receive(messages))
    for reply in replies:
        # Code 0 is a dead Ray worker. Flower keeps handing it clients, who would all fail.
        if reply.has_error() and reply.error.code == 0:
            raise RunError(
                f"A worker died: {reply.error.reason}\nIf memory ran out, lower `workers`."
            )
    return replies


def diverged(number: int, what: str) -> RunError:
    return RunError(f"The model turned NaN or infinite in round {number} ({what}). Lower train.lr.")


def nothing_to_aggregate(rounds: int, metrics: dict[str, Any], folder: RunFolder) -> RunError:
    remedy = "If the clients' models turned NaN, lower train.lr."
    return RunError(
        f"No reply could be used in {rounds} round(s) in a row, up to round {metrics['round']}. "
        f"The reasons are in {folder.path / 'run.log'}. "
        + (remedy if metrics["rejected"] else "Every device was late: raise delay.d_max.")
    )
