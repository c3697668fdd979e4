"""From an experiment's settings to its server and its observers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from attacks.backdoor import Backdoor
from attacks.base import Attack
from clients.spiking import check_layers
from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.evaluation.links import check_links, observe_links
from fedsys.evaluation.panels import observe_heatmaps
from fedsys.evaluation.scoring import Metric, list_scorers, observe_cost, observe_metric
from fedsys.evaluation.triggers import observe_backdoor
from fedsys.evaluation.view import Observer, View
from fedsys.experiment.schema import Experiment
from fedsys.models.isolation import isolate
from fedsys.models.layers import list_layers
from fedsys.parts.layout import Roles
from fedsys.parts.state import State
from fedsys.round.server import Method, Server
from fedsys.round.timing import Synchronous
from fedsys.tasks.base import derive_task
from strategies import ACT, Attacked
from strategies.act import ACTSettings


def assemble_server(
    experiment: Experiment, dataset: Dataset, model: nn.Module, roles: Roles, quorum: float = 0
) -> Server:
    """Raises InputError if the parts do not fit together.

    Without deploy.min_replies, a round needs replies from the share `quorum` of those it asks.
    """
    task = derive_task(dataset)
    clients = experiment.partition.clients
    if (experiment.deploy.min_replies or 0) > clients:
        raise InputError(f"deploy.min_replies is over the {clients} clients. Lower it.")
    check_layers(model, experiment.train)
    check_links(experiment.eval.links, model, task, bool(experiment.data.validation))
    if isinstance(experiment.attack, Backdoor):
        experiment.attack.check(task.input_shape, task.classes, len(experiment.list_attackers()))

    strategy = experiment.strategy.build(
        aggregator=experiment.aggregator,
        server_optimizer=experiment.server_optimizer,
        algorithm=experiment.algorithms,
        seed=experiment.seed,
    )
    wrappers: list[Method] = []
    if isinstance(experiment.act, ACTSettings):
        wrappers.append(ACT(strategy, **experiment.act.model_dump()))
    if isinstance(experiment.attack, Attack):
        attackers = experiment.list_attackers()
        wrappers.append(Attacked(strategy, experiment.attack, attackers, seed=experiment.seed))

    blank = torch.zeros(task.input_shape, device=next(model.parameters()).device)
    with isolate(model.eval(), 1, "operations"):
        layers = list_layers(model, blank)
    operations = sum(layer.operations for layer in layers)
    return replace(
        strategy.build_server(clients, wrappers),
        timing=_choose_timing(experiment, quorum),
        roles=roles,
        training=experiment.train,
        rounds=experiment.rounds,
        devices=dict(enumerate(experiment.delay.devices(clients, operations))),
        layers=layers,
        validation=dataset.validation,
    )


def _choose_timing(experiment: Experiment, quorum: float) -> Synchronous:
    min_replies = experiment.deploy.min_replies
    # A run that has begun goes on, also with fewer clients than its rule needs.
    fewest = min(experiment.aggregator.fewest_replies(), experiment.clients_per_round())
    needed = max(min_replies or 1, fewest)
    deadline = experiment.delay.d_max or float("inf")
    return Synchronous(
        experiment.strategy.fraction, needed, needed, 0 if min_replies else quorum, deadline
    )


def assemble_observers(
    experiment: Experiment, dataset: Dataset, ask_devices: Callable[[State], dict[str, Any]]
) -> list[Observer]:
    """A server that has no test samples asks the devices for their scores."""

    def observe_devices(view: View) -> None:
        assert view.context
        view.metrics |= ask_devices(view.context.layout.state)

    if not dataset.test:
        return [observe_devices, observe_cost]
    owners = experiment.partition.client_owners(dataset.train)
    observers = list_scorers(owners, has_alarm=experiment.has_alarm(dataset.classes))
    observers += [observe_cost, observe_links, partial(observe_heatmaps, derive_task(dataset))]
    if isinstance(attack := experiment.attack, Backdoor):
        observers.append(partial(observe_backdoor, attack.stamp, attack.target))
    if isinstance(experiment.metric, Metric):
        observers.append(partial(observe_metric, experiment.metric))
    return observers
