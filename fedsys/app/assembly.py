"""Builds an experiment's strategy, and the wrappers around it."""

from collections.abc import Callable

from flwr.serverapp.strategy import Strategy
from torch import nn

from attacks.settings import Attack
from fedsys.app.experiment import Experiment
from fedsys.data import Dataset
from fedsys.semantic.delay import count_operations
from fedsys.updates import GlobalModel, State
from strategies import ACT, Attacked
from strategies.delayed import Delayed
from strategies.metered import Metered
from strategies.planning import ACTSettings


def build_strategy(
    experiment: Experiment,
    dataset: Dataset,
    model: nn.Module,
    clients: dict[int, int],
    validate: Callable[[State], float] | None = None,
) -> Strategy:
    """Raises InputError if the parts do not fit these clients."""
    seed, attack, act = experiment.seed, experiment.attack, experiment.act
    volumes = [len(share) for share in experiment.shares(dataset)]
    image = dataset.train[:1].tensors(next(model.parameters()).device)[0][0]
    devices = experiment.delay.devices(len(volumes), count_operations(model, image))
    experiment.aggregator.check(experiment.clients_per_round())

    base = experiment.strategy.build(
        validate if dataset.validation else None,
        aggregator=experiment.aggregator,
        seed=seed,
        clients=clients,
        max_examples=max(volumes),
        min_available_nodes=1,
    )
    strategy: Strategy = base
    if isinstance(act, ACTSettings):
        samples = [experiment.train.samples(volume) for volume in volumes]
        start = GlobalModel({name: array.cpu() for name, array in model.state_dict().items()})
        plan = act.budgets(volumes, samples, devices, start, base.codec)
        strategy = ACT(strategy, budgets={node: plan[number] for node, number in clients.items()})
    # The order matters: a late reply is no traffic, and a forged one is timed and counted.
    strategy = Delayed(Metered(strategy), devices, clients, experiment.delay.d_max)
    if isinstance(attack, Attack):
        attackers = attack.attackers(len(clients), seed)
        strategy = Attacked(strategy, attack, attackers, seed=seed, clients=clients)
    return strategy
