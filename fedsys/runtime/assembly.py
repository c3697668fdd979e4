"""Builds an experiment's strategy, and the wrappers around it."""

from collections.abc import Mapping

import torch
from flwr.serverapp.strategy import Strategy
from torch import nn

from attacks.settings import Attack
from fedsys.act.delay import count_operations
from fedsys.act.settings import ACTSettings
from fedsys.config.experiment import Experiment
from fedsys.errors import InputError
from fedsys.models import Task
from fedsys.updates import GlobalModel, State
from strategies import ACT, Attacked
from strategies.delayed import Delayed
from strategies.metered import Metered
from strategies.settings import Validate


class Assembly:
    """Raises InputError if the parts do not fit together."""

    def __init__(
        self,
        experiment: Experiment,
        task: Task,
        model: nn.Module,
        clients: Mapping[int, int],
        validate: Validate | None = None,
    ) -> None:
        self.experiment, self.clients, seed = experiment, clients, experiment.seed
        count, least = experiment.partition.clients, experiment.deploy.min_replies
        if least > count:
            raise InputError(f"deploy.min_replies is over the {count} clients. Lower it.")
        experiment.aggregator.check(experiment.clients_per_round())
        self.start = GlobalModel({name: array.cpu() for name, array in model.state_dict().items()})
        blank = torch.zeros(task.input_shape, device=next(model.parameters()).device)
        self.devices = experiment.delay.devices(count, count_operations(model, blank))

        self.base = experiment.strategy.build(
            validate,
            aggregator=experiment.aggregator,
            seed=seed,
            clients=clients,
            min_replies=least,
            min_available_nodes=1,
        )
        self.act = ACT(self.base) if isinstance(experiment.act, ACTSettings) else None
        # The order matters: a late reply is no traffic, and a forged one is timed and counted.
        metered = Metered(self.act or self.base)
        self.delayed = Delayed(metered, self.devices, clients, experiment.delay.d_max)
        self.strategy: Strategy = self.delayed
        if isinstance(attack := experiment.attack, Attack):
            attackers = attack.attackers(count, seed)
            self.strategy = Attacked(self.strategy, attack, attackers, seed=seed, clients=clients)

    def state_dict(self) -> State:
        delay = torch.tensor(self.delayed.total, dtype=torch.float64)
        return self.base.state_dict() | {"total_delay": delay}

    def load_state_dict(self, state: State) -> None:
        self.base.load_state_dict(state)
        self.delayed.total = float(state["total_delay"])

    def fit(self, volumes: Mapping[int, int], strict: bool = False) -> None:
        """Set what follows from the clients' volumes: at the start, and when a device joins."""
        samples = {n: self.experiment.train.samples(volume) for n, volume in volumes.items()}
        self.base.max_examples = max(volumes.values())
        self.base.max_samples = self.delayed.max_samples = max(*samples.values(), *volumes.values())
        if self.act and isinstance(act := self.experiment.act, ACTSettings):
            plan = act.budgets(volumes, samples, self.devices, self.start, self.base.codec, strict)
            self.act.budgets = {node: plan[number] for node, number in self.clients.items()}
