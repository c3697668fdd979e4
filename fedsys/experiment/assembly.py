"""From an experiment's settings to its server and its observers."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from attacks.backdoor import Backdoor
from attacks.base import Attack, LocalAttack
from clients.spiking import check_layers
from fedsys.aggregation import Aggregator
from fedsys.data import Dataset
from fedsys.data.partitions import FlowerPartition
from fedsys.data.readers.tokens import TOKENS
from fedsys.errors import InputError
from fedsys.evaluation.links import check_links, observe_links
from fedsys.evaluation.overlays import observe_masks
from fedsys.evaluation.panels import observe_heatmaps
from fedsys.evaluation.scoring import Metric, list_scorers, observe_cost, observe_metric
from fedsys.evaluation.triggers import observe_backdoor
from fedsys.evaluation.view import Observer
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import Fleet
from fedsys.experiment.schema import Experiment
from fedsys.models.features import copy_head, find_frozen, run_frozen
from fedsys.models.isolation import isolate
from fedsys.models.layers import list_layers
from fedsys.parts.layout import Roles
from fedsys.round.server import Method, Server
from fedsys.round.timing import Turnout
from fedsys.runs.folder import RunFolder
from fedsys.spiking.network import list_stepping
from fedsys.tasks.base import Task, derive_task
from fedsys.training import Ditto
from strategies import ACT, Attacked
from strategies.act import ACTSettings
from strategies.steps import FewerSteps


def assemble_server(
    experiment: Experiment,
    dataset: Dataset,
    model: nn.Module,
    roles: Roles,
    quorum: float = 0,
    fewest: int = 1,
) -> Server:
    """Raises InputError if the parts do not fit together.

    Without deploy.min_replies, a round needs replies from the share `quorum` of those it asks.
    It never does with less than the `fewest`.
    """
    task = derive_task(dataset)
    clients = experiment.partition.clients
    if (experiment.deploy.min_replies or 0) > clients:
        raise InputError(f"deploy.min_replies is over the {clients} clients. Lower it.")
    refuse_senseless(experiment)
    experiment.timing.check(experiment.clients_per_round(), clients)
    if experiment.aggregator.needs_samples and not dataset.validation:
        raise InputError(
            f"aggregator.name={experiment.aggregator.name} needs clean samples on the server. Set "
            "data.validation, and with real devices also data.path."
        )
    check_layers(model, experiment.train)
    check_links(experiment.eval.links, model, task, bool(experiment.data.validation))
    if isinstance(experiment.attack, Backdoor):
        experiment.attack.check(task.input_shape, task.classes, len(experiment.list_attackers()))

    strategy = experiment.build_strategy(
        aggregator=_harden_rule(experiment),
        server_optimizer=experiment.server_optimizer,
        algorithm=experiment.algorithms,
        seed=experiment.seed,
    )
    wrappers: list[Method] = []
    if experiment.train.min_steps:
        wrappers.append(_plan_steps(experiment, task, model))
    if isinstance(experiment.act, ACTSettings):
        wrappers.append(ACT(strategy, **experiment.act.model_dump()))
    if isinstance(experiment.attack, Attack):
        attackers = experiment.list_attackers()
        wrappers.append(Attacked(strategy, experiment.attack, attackers, seed=experiment.seed))

    blank = torch.zeros(task.input_shape, device=next(model.parameters()).device)
    if (frozen := find_frozen(model)) and experiment.trains_on_features(model):
        model, blank = copy_head(model), run_frozen(frozen, blank[None])[0]
    with isolate(model.eval(), 1, "operations"):
        layers = list_layers(model, blank)
    operations = sum(layer.operations for layer in layers)
    return replace(
        strategy.build_server(clients, wrappers),
        turnout=_choose_turnout(experiment, quorum, fewest),
        timing=experiment.timing,
        selection=experiment.selection,
        roles=roles,
        training=experiment.train,
        rounds=experiment.rounds,
        in_order=True,
        devices=experiment.delay.devices(clients, operations, experiment.seed),
        layers=layers,
        validation=dataset.validation,
    )


def refuse_senseless(experiment: Experiment) -> None:
    """What needs a class for each sample, a global model, or anything that travels."""
    config = flatten(experiment.as_config())
    attack, partition = experiment.attack, experiment.partition
    relabels = isinstance(attack, LocalAttack) and type(attack).labels is not LocalAttack.labels
    by_label = isinstance(partition, FlowerPartition) and partition.deals_by_label()
    train = experiment.train
    if getattr(experiment.data, "axes", None) == TOKENS and experiment.changes_samples:
        raise InputError("Token ids take no augmentation, and no attack.name that changes samples.")
    needs_classes = {
        "attack.name": relabels or isinstance(attack, Backdoor),
        "partition.kind": partition.by_class or by_label,
        "train.balance": train.balance,
        "train.label_smoothing": train.label_smoothing,
    }
    needs_global_model = {
        "attack.name": isinstance(attack, Backdoor),
        "algorithm.name": any(isinstance(own, Ditto) for own in experiment.algorithms),
        "metric.name": isinstance(experiment.metric, Metric),
        "eval.links": experiment.eval.links,
    }
    usual = {"algorithm.name": "plain", "strategy.name": "fedavg", "attack.name": "none"}
    usual |= {"aggregator.name": "mean", "server_optimizer.name": "sgd", "act.enabled": False}  # type: ignore[dict-item]
    usual["downlink.name"] = "none"
    needs_updates = {key: config[key] != value for key, value in usual.items()}
    personal = f"personal.weights={config['personal.weights']}"
    for applies, keys, need in (
        (
            experiment.task.targets != "classes",
            needs_classes,
            f"classes, and task.name is {config['task.name']}",
        ),
        (not experiment.has_global_model, needs_global_model, f"a global model, and {personal}"),
        (experiment.personal.weights == "all", needs_updates, f"updates, and {personal}"),
    ):
        for key in (key for key, is_set in keys.items() if applies and is_set):
            raise InputError(f"{key}={config[key]} needs {need}. Change one of the two.")


def _choose_turnout(experiment: Experiment, quorum: float, fewest: int) -> Turnout:
    min_replies = experiment.deploy.min_replies
    if (min_replies or 0) > experiment.updates_per_step():
        raise InputError("deploy.min_replies is over the updates that a step waits for. Lower it.")
    # A run that has begun goes on, also with fewer clients than its rule needs.
    for_rule = min(experiment.aggregator.fewest_replies(), experiment.clients_per_round())
    needed = max(min_replies or 1, for_rule, fewest)
    deadline = experiment.delay.d_max or float("inf")
    fraction = experiment.strategy.fraction
    return Turnout(fraction, needed, needed, 0 if min_replies else quorum, deadline)


def _harden_rule(experiment: Experiment) -> Aggregator:
    """Attackers can answer at once. Where the first to answer count, a rule has to assume more."""
    rule, timing = experiment.aggregator, experiment.timing
    crowding = timing.measure_crowding(experiment.clients_per_round(), experiment.partition.clients)
    if crowding <= 1 or not (rule.fewest_replies() > 1 or rule.needs_samples):
        return rule
    if (share := rule.assumed * crowding) >= 0.5:
        raise InputError(
            f"If {rule.assumed:.0%} of the clients attack and answer first, they hold "
            f"{min(share, 1):.0%} of a step's updates, which is too many for a rule. Raise "
            "timing.buffer, or lower timing.overdraw or strategy.fraction."
        )
    return rule.model_copy(update={"assumed": share})


def _plan_steps(experiment: Experiment, task: Task, model: nn.Module) -> FewerSteps:
    least = experiment.train.min_steps or 1
    steps = {module.steps for module in list_stepping(model)}
    if len(steps) != 1 or task.frames or least >= min(steps):
        raise InputError(
            f"train.min_steps={least} needs a network of fedsys's spiking layers with more steps "
            "than that, and samples that an encoder turns into spikes. Remove it, or see "
            "model.name and model.steps."
        )
    return FewerSteps(least, min(steps))


def assemble_observers(
    experiment: Experiment, dataset: Dataset, fleet: Fleet, folder: RunFolder
) -> list[Observer]:
    """What the server cannot score on samples of its own, it asks the clients for."""
    asks = experiment.scores_clients or not dataset.test
    of_clients: list[Observer] = [partial(fleet.score, experiment, folder)] if asks else []
    if not (dataset.test and experiment.has_global_model):
        return [*of_clients, observe_cost]
    owners = () if experiment.is_private else experiment.partition.client_owners(dataset.train)
    observers = list_scorers(owners, has_alarm=experiment.has_alarm(dataset.classes))
    observers += [
        *of_clients,
        observe_cost,
        observe_links,
        observe_masks,
        partial(observe_heatmaps, derive_task(dataset)),
    ]
    if isinstance(attack := experiment.attack, Backdoor):
        observers.append(partial(observe_backdoor, attack.stamp, attack.target, attack.source))
    if isinstance(experiment.metric, Metric):
        observers.append(partial(observe_metric, experiment.metric))
    return observers
