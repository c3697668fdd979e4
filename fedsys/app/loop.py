"""The round loop. Every experiment runs through it, on every engine and on real devices."""

import math
import shutil
from typing import Any

from fedsys.app.assembly import Assembly
from fedsys.app.device_scores import score_on_devices
from fedsys.app.experiment import Experiment, task_of
from fedsys.app.fleet import Fleet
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


def run_rounds(fleet: Fleet, experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    """Train on the fleet, and fill `folder`."""
    keep_freed_memory()
    task, rounds, empty_rounds = task_of(dataset), experiment.rounds, 0
    model = experiment.initial_network(task)
    arrays, config = to_record(model.state_dict()), experiment.for_nodes(folder.clients)

    def validate(state: State) -> float:
        model.load_state_dict(state)
        return score(model, dataset.validation, pool)["accuracy"]

    def evaluate() -> dict[str, Any]:
        if not dataset.test:
            return score_on_devices(fleet, arrays, config, task.classes)
        model.load_state_dict(state)
        if experiment.model.kind == "semantic":
            classifier = Classifier(model.eval(), task, dataset.classes)
            recorder.show_heatmaps(number, classifier, experiment.eval.images(dataset))
        return experiment.eval(model, dataset, pool)

    parts = Assembly(
        experiment, task, model, fleet.clients, validate if dataset.validation else None
    )
    with (
        Recorder(folder, rounds) as recorder,
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        for number in range(1, rounds + 1):
            if fleet.gather() or number == 1:
                parts.fit(fleet.volumes)
            messages = list(parts.strategy.configure_train(number, arrays, config, fleet.grid))
            # Longest first, so that no worker is left alone with a big client at the end.
            messages.sort(key=lambda m: -fleet.volumes[fleet.clients[m.metadata.dst_node_id]])
            replies = fleet.exchange(messages)
            try:
                aggregated, reported = parts.strategy.aggregate_train(number, replies)
            except Rejected:  # by the server's own codec, of the server's own step
                raise diverged(number, "its step") from None
            metrics: dict[str, Any] = {"round": number, **(reported or {})}

            empty_rounds = 0 if aggregated else empty_rounds + 1
            arrays = aggregated or arrays
            state = from_record(arrays)
            if not all(map(is_finite, state.values())):
                raise diverged(number, "its weights")

            if number % experiment.eval.every == 0 or number == rounds:
                metrics |= evaluate()
            if "loss" in metrics:
                if not math.isfinite(metrics["loss"]):
                    raise diverged(number, "its loss")
                delay = metrics["modelled_total_delay"]
                metrics["modelled_objective"] = metrics["loss"] + DELAY_WEIGHT * delay
            recorder.record(metrics)
            if empty_rounds == min(MAX_EMPTY_ROUNDS, rounds):
                raise nothing_to_aggregate(empty_rounds, metrics, folder)

        shutil.rmtree(folder.clients, ignore_errors=True)
        folder.save_model(state, task._asdict() | {"classes": dataset.classes})
        recorder.finish(metrics, experiment.eval.split if dataset.test else "held-out")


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
