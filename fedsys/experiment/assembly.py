"""Builds the server of an experiment."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import torch
from torch import nn

from attacks.backdoor import Backdoor
from attacks.base import Attack
from fedsys.act.settings import ACTSettings, Devices, Traffic
from fedsys.errors import InputError
from fedsys.evaluation.links import check_links
from fedsys.experiment.schema import Experiment
from fedsys.models import Task
from fedsys.models.isolation import isolated
from fedsys.models.layers import layers_of
from fedsys.parts.layout import Roles
from fedsys.parts.state import snapshot
from fedsys.round.opening import open_round
from fedsys.round.server import Server
from fedsys.round.types import Limits, ServerState
from fedsys.system.hardware import CPU
from fedsys.training.losses import check_loss_fits
from fedsys.updates import GlobalModel
from fedsys.updates.replies import size_of
from fedsys.updates.sharing import Sharing
from strategies.settings import Validate


class Assembly:
    """It raises InputError if the parts do not fit together."""

    def __init__(
        self,
        experiment: Experiment,
        task: Task,
        model: nn.Module,
        roles: Roles,
        validate: Validate | None = None,
        quorum: float = 0,
    ) -> None:
        self.experiment = experiment
        clients = experiment.partition.clients
        min_replies = experiment.deploy.min_replies
        if min_replies and min_replies > clients:
            raise InputError(f"deploy.min_replies is over the {clients} clients. Lower it.")
        check_loss_fits(model, experiment.train)
        check_links(experiment.eval.links, model, task, bool(experiment.data.validation))
        self.start = GlobalModel(
            snapshot(Sharing(roles).travelling(model.state_dict()), CPU), roles
        )
        blank = torch.zeros(task.input_shape, device=next(model.parameters()).device)
        with isolated(model.eval(), 1, "operations"):
            self.layers = layers_of(model, blank)
        operations = sum(layer.operations for layer in self.layers)

        strategy = experiment.strategy.build(
            validate,
            aggregator=experiment.aggregator,
            server_optimizer=experiment.server_optimizer,
            algorithm=experiment.algorithm,
            seed=experiment.seed,
            min_replies=min_replies or 1,
        )
        train = experiment.train
        attack = experiment.attack if isinstance(experiment.attack, Attack) else None
        attackers = attack.attackers(clients, experiment.seed) if attack else set()
        if isinstance(attack, Backdoor):
            attack.check(task.input_shape, task.classes, len(attackers))
        # A run from before format 3 may have fewer clients than its rule needs.
        fewest = min(experiment.aggregator.fewest_replies(), experiment.clients_per_round())
        self.server = replace(
            strategy.server(clients),
            schedule=lambda number: train.rate(number, experiment.rounds) / train.lr,
            quorum=0 if min_replies else quorum,
            min_sampled=max(strategy.min_train_nodes, fewest),
            min_replies=max(strategy.min_replies, fewest),
            roles=roles,
            attack=attack,
            attackers=attackers,
            devices=experiment.delay.devices(clients, operations),
            d_max=experiment.delay.d_max or float("inf"),
            keeps_paces=getattr(experiment.act, "speeds", None) == "measured",
        )
        self._volumes: Mapping[int, int] = {}

    def server_for(
        self, volumes: Mapping[int, int], paces: Mapping[int, float], strict: bool = False
    ) -> Server:
        """The server, with the limits and budgets that follow from what it knows of its clients."""
        if volumes == self._volumes and not self.server.keeps_paces:
            return self.server
        self._volumes = dict(volumes)
        samples = {n: self.experiment.train.samples(volume) for n, volume in volumes.items()}
        limits = Limits(max(volumes.values()), max(*samples.values(), *volumes.values()))
        self.server = replace(self.server, limits=limits)
        act = self.experiment.act
        if isinstance(act, ACTSettings):
            devices = Devices(self._volumes, samples, self.server.devices, paces)
            budgets = act.budgets(devices, self.layers, self._traffic, strict)
            self.server = replace(self.server, budgets=budgets)
        return self.server

    @cached_property
    def _traffic(self) -> Traffic:
        first_round = open_round(self.server, ServerState(0, self.start.state), clients=[0])
        extras = self.server.algorithm.extras(self.start.size)
        bytes_down = size_of(first_round.downloads[0])
        return Traffic(self.start, self.server.method.codec, extras, bytes_down)
