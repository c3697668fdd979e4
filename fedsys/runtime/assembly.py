"""Builds the server of an experiment."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import nn

from attacks.backdoor import Backdoor
from attacks.base import Attack
from fedsys.act.budgets import Budget
from fedsys.act.delay import count_operations
from fedsys.act.settings import ACTSettings, Traffic
from fedsys.config.experiment import Experiment
from fedsys.errors import InputError
from fedsys.hardware import CPU
from fedsys.models import Task
from fedsys.models.isolation import isolated
from fedsys.round.opening import open_round
from fedsys.round.server import Server
from fedsys.round.types import Limits, ServerState
from fedsys.state import snapshot
from fedsys.training.losses import check_loss_fits
from fedsys.updates import GlobalModel
from fedsys.updates.replies import size_of
from strategies.settings import Validate


class Assembly:
    """It raises InputError if the parts do not fit together."""

    def __init__(
        self, experiment: Experiment, task: Task, model: nn.Module, validate: Validate | None = None
    ) -> None:
        self.experiment = experiment
        clients = experiment.partition.clients
        if experiment.deploy.min_replies > clients:
            raise InputError(f"deploy.min_replies is over the {clients} clients. Lower it.")
        experiment.aggregator.check(experiment.clients_per_round())
        check_loss_fits(model, experiment.train)
        self.start = GlobalModel(snapshot(model.state_dict(), CPU))
        blank = torch.zeros(task.input_shape, device=next(model.parameters()).device)
        with isolated(model.eval(), 1, "operations"):
            operations = count_operations(model, blank)

        strategy = experiment.strategy.build(
            validate,
            aggregator=experiment.aggregator,
            server_optimizer=experiment.server_optimizer,
            algorithm=experiment.algorithm,
            seed=experiment.seed,
            min_replies=experiment.deploy.min_replies,
        )
        attack = experiment.attack if isinstance(experiment.attack, Attack) else None
        attackers = attack.attackers(clients, experiment.seed) if attack else set()
        if isinstance(attack, Backdoor):
            attack.check(task.input_shape, task.classes, len(attackers))
        self.server = replace(
            strategy.server(clients),
            attack=attack,
            attackers=attackers,
            devices=experiment.delay.devices(clients, operations),
            d_max=experiment.delay.d_max or float("inf"),
        )
        self._volumes: Mapping[int, int] = {}

    def server_for(self, volumes: Mapping[int, int], strict: bool = False) -> Server:
        """The server, with the limits and budgets that follow from the clients' volumes."""
        if volumes != self._volumes:
            self._volumes = dict(volumes)
            samples = {n: self.experiment.train.samples(volume) for n, volume in volumes.items()}
            limits = Limits(max(volumes.values()), max(*samples.values(), *volumes.values()))
            self.server = replace(
                self.server, limits=limits, budgets=self._budgets(samples, strict)
            )
        return self.server

    def _budgets(self, samples: Mapping[int, int], strict: bool) -> dict[int, Budget]:
        act, server = self.experiment.act, self.server
        if not isinstance(act, ACTSettings):
            return {}
        first_round = open_round(server, ServerState(0, self.start.state), clients=[0])
        extras = server.algorithm.extras(self.start.size)
        traffic = Traffic(
            self.start, server.method.codec, extras, size_of(first_round.downloads[0])
        )
        return act.budgets(self._volumes, samples, server.devices, traffic, strict)
