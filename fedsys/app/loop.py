"""The round loop. Every experiment runs through it, on every engine."""

import json
import logging
import math
import shutil
from concurrent.futures import Executor
from typing import Any

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from attacks.settings import Attack
from fedsys.app.experiment import Experiment, task_of
from fedsys.data import Dataset
from fedsys.errors import RunError
from fedsys.hardware import keep_freed_memory, pick_device, thread_pool
from fedsys.runs import RunFolder
from fedsys.runs.evaluation import score, spike_metrics
from fedsys.runs.recorder import Recorder
from fedsys.spiking.network import SpikingNet
from fedsys.updates.checks import is_finite
from fedsys.updates.wire import from_record, to_record
from strategies import Attacked
from strategies.metered import Metered

log = logging.getLogger("fedsys")
MAX_EMPTY_ROUNDS = 3


def run_rounds(
    grid: Grid, clients: dict[int, int], experiment: Experiment, dataset: Dataset, folder: RunFolder
) -> None:
    """Train on the nodes in `clients`, which gives each its client's number, and fill `folder`."""
    keep_freed_memory()
    task = task_of(dataset)
    model = experiment.initial_network(task).to(pick_device(experiment.train.device))
    arrays = to_record(model.state_dict())
    volumes = [len(share) for share in experiment.shares(dataset)]
    strategy = build_strategy(experiment, clients, volumes)
    config = ConfigRecord(
        {"experiment": json.dumps(experiment.as_config()), "memory": str(folder.clients)}
    )
    rounds, empty_rounds = experiment.rounds, 0

    with (
        Recorder(folder, rounds) as recorder,
        thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
    ):
        for number in range(1, rounds + 1):
            messages = list(strategy.configure_train(number, arrays, config, grid))
            # Longest first, so that no worker is left alone with a big client at the end.
            messages.sort(key=lambda message: -volumes[clients[message.metadata.dst_node_id]])
            aggregated, reported = strategy.aggregate_train(number, exchange(grid, messages))
            metrics: dict[str, Any] = {"round": number, **(reported or {})}

            empty_rounds = 0 if aggregated else empty_rounds + 1
            arrays = aggregated or arrays
            state = from_record(arrays)
            if not all(map(is_finite, state.values())):
                raise diverged(number, "its weights")
            if number % experiment.eval.every == 0 or number == rounds:
                model.load_state_dict(state)
                metrics |= evaluate(model, experiment, dataset, pool)
                if not math.isfinite(metrics["loss"]):
                    raise diverged(number, "its loss")
            recorder.record(metrics)
            if empty_rounds == min(MAX_EMPTY_ROUNDS, rounds):
                raise RunError(
                    f"No reply could be used in {empty_rounds} round(s) in a row, up to round "
                    f"{number}. The reasons are in {folder.path / 'run.log'}. If the clients' "
                    "models turned NaN, lower train.lr."
                )

    shutil.rmtree(folder.clients, ignore_errors=True)
    folder.save_model(state, task._asdict() | {"classes": dataset.classes})
    totals = recorder.totals | {"seconds": recorder.seconds}
    folder.save_summary({"split": experiment.eval.split, "metrics": metrics, "totals": totals})
    log.info("Accuracy %.2f%% on the %s images.", 100 * metrics["accuracy"], experiment.eval.split)
    log.info("The run is in %s", folder.path)


def build_strategy(experiment: Experiment, clients: dict[int, int], volumes: list[int]) -> Strategy:
    seed, attack = experiment.seed, experiment.attack
    strategy: Strategy = experiment.strategy.build(
        aggregator=experiment.aggregator,
        seed=seed,
        clients=clients,
        max_examples=max(volumes),
        min_available_nodes=1,
    )
    strategy = Metered(strategy)
    # Outermost, so that a forged reply is metered and checked like any other.
    if isinstance(attack, Attack):
        attackers = attack.attackers(len(clients), seed)
        log.info("Attackers (%s): clients %s", attack.name, sorted(attackers))
        strategy = Attacked(strategy, attack, attackers, seed=seed, clients=clients)
    return strategy


def exchange(grid: Grid, messages: list[Message]) -> list[Message]:
    replies = list(grid.send_and_receive(messages))
    for reply in replies:
        # Code 0 is a dead Ray worker. Flower keeps handing it clients, who would all fail.
        if reply.has_error() and reply.error.code == 0:
            raise RunError(
                f"A worker died: {reply.error.reason}\nIf memory ran out, lower `workers`."
            )
    return replies


def evaluate(
    model: nn.Module, experiment: Experiment, dataset: Dataset, pool: Executor
) -> dict[str, Any]:
    on_test = experiment.eval.split == "test"
    validation = dataset.validation.thinned(experiment.eval.max_samples)
    images = dataset.test.thinned(experiment.eval.max_samples) if on_test else validation
    metrics = score(model, images, pool)
    if on_test and validation:
        held_out = score(model, validation, pool)
        metrics |= {f"validation_{name}": held_out[name] for name in ("accuracy", "loss")}
    if isinstance(model, SpikingNet):
        metrics |= pool.submit(spike_metrics, model, images).result()
    return metrics


def diverged(number: int, what: str) -> RunError:
    return RunError(f"The model turned NaN or infinite in round {number} ({what}). Lower train.lr.")
