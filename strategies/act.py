"""ACT, adaptive clients training: weak devices train and send only part of the model.

The server gives each a share ζ, by the rules in budgets.py. The client picks the weights.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import torch
from flwr.app import Error, Message
from flwr.serverapp.strategy import Strategy
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from fedsys.aggregation.aggregators import DENSE, needs_density, refuse_sparse
from fedsys.errors import InputError, Rejected
from fedsys.flower.messages import read_reply, replace_arrays
from fedsys.flower.strategy import Wrapper
from fedsys.models.isolation import isolate
from fedsys.models.layers import Freezable, choose_depth, deepen, list_layers, reach
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout, widen
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.parts.state import add_prefix, select
from fedsys.round.arrivals import measure_seconds
from fedsys.round.clock import count_passes
from fedsys.round.loop import begin_round, give_jobs
from fedsys.round.server import Round, Server, ServerState
from fedsys.system.hardware import CPU, to_device
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound
from fedsys.updates.replies import MAX_EXAMPLES, check_count, count_bytes
from fedsys.updates.stages import TRAINED
from fedsys.updates.uplink import EXTRA, Uplink
from strategies.budgets import (
    LEAST_SAMPLES,
    Budget,
    Traffic,
    Work,
    plan_by_clusters,
    plan_by_pace,
    plan_for_deadline,
)

PACE = "pace/"
"""The server keeps each device's measured seconds for one forward pass."""
_layers: WeakKeyDictionary[nn.Module, list[Freezable]] = WeakKeyDictionary()


class NoACT(Settings):
    enabled: bool = False
    """Adaptive clients training: each device trains and sends only a share of the weights."""


class ACTSettings(Settings):
    enabled: bool = True
    freeze: Literal["scattered", "layers"] = "scattered"
    """Single weights anywhere, as in the paper; or the first layers whole, which saves time."""
    speeds: Literal["modelled", "measured"] = "modelled"
    """With measured, budgets follow each device's own seconds, and so a seed repeats no run."""
    clusters: PositiveInt = 3
    """The number of clusters of data volumes, each with its own share."""
    fisher_samples: PositiveInt = 16
    """The images on which a device takes the Fisher information in each round."""
    deadline: PositiveFloat | None = None
    """In seconds. With it, each device gets the largest share that meets it."""
    min_share: PositiveShare = 0.25
    """The least share under a deadline or measured speeds. A deadline then cuts the samples."""

    @model_validator(mode="after")
    def _can_save_time(self) -> Self:
        if self.speeds == "measured" and self.freeze == "scattered":
            raise InputError(
                "act.speeds=measured needs act.freeze=layers, as freezing scattered weights makes "
                "no device faster."
            )
        return self

    def idle(self) -> dict[str, str]:
        if self.deadline:
            return {"clusters": "deadline"}
        return {"clusters": "speeds"} if self.speeds == "measured" else {"min_share": "deadline"}


class ACT(Wrapper):
    """Gives each client a share ζ. The client, which has the Fisher information, picks the weights.

    `budgets` gives each node's. Without it, ζ follows from `clusters` clusters of the volumes
    that the clients report (Eqs. 15-17). It wraps any strategy, Flower's own too. The other
    `settings` are a config's `act.*`.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = ACT(FedAvgSNN(), clusters=2, freeze="layers")
    """

    def __init__(
        self,
        strategy: Strategy,
        clusters: int = 3,
        fisher_samples: int = 16,
        budgets: Mapping[int, Budget] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(strategy)
        self.settings = ACTSettings(clusters=clusters, fisher_samples=fisher_samples, **settings)
        self.budgets = budgets
        self._planned: tuple[object, Mapping[int, Budget]] = None, {}
        self._traffic: Traffic | None = None

    def check(self, server: Server, model: Layout, volumes: Mapping[int, int]) -> None:
        if (self.settings.deadline or self.settings.speeds == "measured") and not server.devices:
            raise InputError(
                "ACT has a deadline and measured speeds only in a run of fedsys's own."
            )
        shares = [budget.share for budget in self._plan(server, model, volumes, {}, True).values()]
        if needs_density(server.aggregator) and median_low(shares or [1]) < DENSE:
            refuse_sparse(server.aggregator, "ACT", "Set act.enabled=false")

    def open(self, round: Round) -> None:
        if self.budgets:
            nodes = self.find_nodes(round.jobs).items()
            budgets = {client: self.budgets[node] for client, node in nodes if node in self.budgets}
        else:
            paces = {int(n): float(pace) for n, pace in select(PACE, round.state.tensors).items()}
            present = (*round.idle, *round.state.flights, *round.state.underway) if paces else ()
            paces = {client: paces[client] for client in sorted(present) if client in paces}
            known = dict(round.volumes), paces
            if self._planned[0] != known:
                self._planned = known, self._plan(round.server, round.model, *known)
            budgets = dict(self._planned[1])
        newcomer = Budget(fisher_samples=self.settings.fisher_samples)
        for client, job in round.jobs.items():
            budget = budgets.get(client, newcomer)
            if self.settings.freeze == "layers":
                budget = budget.model_copy(update={"by_layer": True})
            attack = {"attack": job.hooks.pop("attack")} if "attack" in job.hooks else {}
            job.hooks |= {"act": Freezing(budget=budget)} | attack  # which spoils what is left

    def prepare(self, replies: list[Message]) -> list[Message]:
        return [self._spell_out(reply) for reply in replies]

    def _spell_out(self, message: Message) -> Message:
        """Note its volume. Without a codec, a strategy expects the whole named weights."""
        round, reply = self.adapter.round, read_reply(message)
        client = self.adapter.number(message.metadata.src_node_id)
        with suppress(Rejected):
            claim = reply.metrics.get(round.server.examples_key)
            self.adapter.volumes[client] = check_count(claim, MAX_EXAMPLES)
        if TRAINED not in reply.arrays or client not in round.jobs or round.jobs[client].codec:
            return message
        try:
            update, statistics = Uplink(Context(round.model)).unpack(reply.arrays)
        except Rejected as reason:
            return Message(Error(0, str(reason)), reply_to=self.adapter.asked[client])
        self.adapter.sizes[client] = reply.bytes
        whole = round.model.state | round.model.unflatten(round.model.flat + update) | statistics
        return replace_arrays(message, whole | add_prefix(EXTRA, select(EXTRA, reply.arrays)))

    def close(self, round: Round) -> None:
        for client, own in (
            measure_seconds(round).items() if self.settings.speeds == "measured" else ()
        ):
            if (passes := count_passes(round.arrivals[client])) >= 1:
                pace = torch.tensor(own / passes, dtype=torch.float64)
                earlier = round.state.tensors.get(f"{PACE}{client}", pace).cpu()
                # A quicker round is believed at once, as the first also warms up.
                round.state.tensors[f"{PACE}{client}"] = pace.minimum((pace + earlier) / 2)

    def _plan(
        self,
        server: Server,
        model: Layout,
        volumes: Mapping[int, int],
        paces: Mapping[int, float],
        strict: bool = False,
    ) -> dict[int, Budget]:
        """A client that cannot meet the deadline is an error if `strict`, or does the least."""
        settings = self.settings
        compute = partial(self._estimate_work, server, volumes)
        if not settings.deadline:
            if settings.speeds == "measured":
                return plan_by_pace(paces, compute, settings.min_share)
            return plan_by_clusters(volumes, settings.clusters, settings.fisher_samples)
        traffic = self._traffic = self._traffic or self._estimate_traffic(server, model)

        def work(client: int, share: float) -> Work:
            sent = {"bytes_down": traffic.bytes_down, "bytes_up": traffic.bytes_up(share)}
            return compute(client, share)._replace(**sent)

        budgets = {}
        for client in paces if settings.speeds == "measured" else volumes:
            device = server.devices[client]
            device = device._replace(forward_seconds=paces.get(client, device.forward_seconds))
            own = partial(work, client)
            budget = plan_for_deadline(device, own, settings.deadline, settings.min_share)
            if budget is None and strict:
                raise InputError(
                    f"Client {client} cannot meet act.deadline={settings.deadline:g}, even with "
                    "one batch at the least share. Raise it, or lower act.min_share."
                )
            budgets[client] = budget or Budget(samples=LEAST_SAMPLES, first_samples=LEAST_SAMPLES)
        return budgets

    def _estimate_work(
        self, server: Server, volumes: Mapping[int, int], client: int, share: float
    ) -> Work:
        assert server.training, "as `check` has made sure"
        fisher = min(self.settings.fisher_samples, volumes[client])
        work = Work(0, 0, server.training.samples(volumes[client]), share, fisher)
        if self.settings.freeze == "layers":
            return work._replace(
                share=1, reach=reach(server.layers, choose_depth(server.layers, share))
            )
        return work

    def _estimate_traffic(self, server: Server, model: Layout) -> Traffic:
        """From a first round of the strategy alone."""
        state = ServerState(0, to_device(model.state, CPU))
        first = give_jobs(begin_round(replace(server, methods=server.methods[:1]), state, {}), [0])
        job = first.jobs[0]
        return Traffic(first.model, job.codec, first.extras, count_bytes(job.download))


class Freezing(Hooks):
    """A client trains the weights that matter most to its own data, and freezes the rest.

    It goes by the Fisher information and the weights with which its last round ended.
    """

    name: Literal["act"] = "act"
    budget: Budget
    _reach: float = 1.0

    def begin(self, local: LocalRound) -> None:
        budget = self.budget
        if budget.share == 1 or "fisher" not in local.memory:
            local.max_samples = budget.first_samples
            if budget.first_upload < 1:
                local.sendable = partial(self._choose_upload, local)
            return
        local.max_samples = budget.samples
        information = local.memory["fisher"].to(local.device)
        # The weights with the largest F·(w_g - w_n)² are trained.   (Eqs. 18-20)
        importance = information * (local.start - local.memory["local"].to(local.device)).square()
        if budget.by_layer:
            self._freeze_layers(local, importance)
        else:
            local.trained = mask_largest(importance, int(budget.share * len(importance)))

    def finish(self, local: LocalRound) -> None:
        budget, trained = self.budget, local.trained
        if budget.fisher_samples:
            if budget.by_layer:  # the layers that the budget rules out need no scores
                layers = _list_layers(local)
                _hold(local, layers, choose_depth(layers, budget.share))
            local.memory["fisher"] = self._take_fisher(local)
        if trained is not None:  # a learnt ternary scale reaches the frozen weights too
            local.weights = torch.where(trained, local.weights, local.start)
        if budget.fisher_samples:
            local.memory["local"] = local.weights

        share = 1.0 if trained is None else int(trained.sum()) / len(trained)
        fisher = min(budget.fisher_samples, len(local.data))
        work = Work(0, 0, local.samples, 1 if budget.by_layer else share, fisher, self._reach)
        local.claims |= {"trained_share": share, "reach": self._reach, "passes": work.passes}

    def _choose_upload(self, local: LocalRound, values: Tensor | None) -> Tensor:
        """In a round in which it trains everything, it may send only its largest changes."""
        sent = local.update.detach() if values is None else values.flatten()
        return mask_largest(sent.square(), int(self.budget.first_upload * len(sent)))

    def _freeze_layers(self, local: LocalRound, importance: Tensor) -> None:
        """Backpropagation stops at the first layer that learns."""
        layers = _list_layers(local)
        weights = list(local.parameters.values())
        pieces = importance.split(local.layout.sizes)
        sums = dict(zip(weights, torch.stack([p.sum() for p in pieces]).tolist(), strict=True))
        importances = [sum(sums.get(weight, 0) for weight in layer.parameters) for layer in layers]
        depth = deepen(layers, choose_depth(layers, self.budget.share), importances)
        _hold(local, layers, depth)
        self._reach = reach(layers, depth)

        free = [place for place, weight in enumerate(weights) if weight.requires_grad]
        chosen = mask_largest(
            torch.cat([pieces[place] for place in free]), int(self.budget.share * len(importance))
        )
        local.trained = torch.zeros_like(importance, dtype=torch.bool)
        masks = local.trained.split(local.layout.sizes)
        for place, own in zip(free, chosen.split([len(pieces[p]) for p in free]), strict=True):
            masks[place].copy_(own)

    @torch.enable_grad()
    def _take_fisher(self, local: LocalRound) -> Tensor:
        key = (*local.key, "fisher")
        picks = numpy_generator(*key).permutation(len(local.data))[: self.budget.fisher_samples]
        images, labels = local.data[picks].tensors(local.device)
        generator = torch_generator(*key, device=local.device)
        weights = list(local.parameters.values())

        def loss(image: Tensor, label: Tensor) -> Tensor:
            return local.trainer.objective.compute_loss(
                local.trainer.logits(image, generator, {}), label
            )

        with isolate(local.network.eval(), 1, *key):
            return fisher(loss, weights, images, labels)


def fisher(
    loss: Callable[[Tensor, Tensor], Tensor],
    weights: Sequence[Tensor],
    images: Tensor,
    labels: Tensor,
) -> Tensor:
    """F = the mean over samples of (∂loss/∂w)², flat. A batch's gradient, squared, is not that."""
    total = widen(weights[0].new_zeros(sum(weight.numel() for weight in weights)))
    pieces = zip(weights, total.split([weight.numel() for weight in weights]), strict=True)
    learnt, sums = zip(*(piece for piece in pieces if piece[0].requires_grad), strict=True)
    for image, label in zip(images.split(1), labels.split(1), strict=True):
        gradients = torch.autograd.grad(loss(image, label), learnt, materialize_grads=True)
        for own, gradient in zip(sums, gradients, strict=True):
            own += gradient.flatten().square()
    return total / len(labels)


def mask_largest(values: Tensor, count: int) -> Tensor:
    """A mask of so many of the largest values, and at least one. Of equal ones, the first win."""
    values = values.nan_to_num(torch.inf, torch.inf)
    count = min(max(1, count), len(values))
    least = values.kthvalue(len(values) - count + 1).values  # many times quicker than sorting
    above, equal = values > least, values == least
    return above | (equal & (equal.cumsum(0) <= count - above.sum()))


def _hold(local: LocalRound, layers: list[Freezable], depth: int) -> None:
    """The first so many layers get no gradients, until the next client takes the network."""
    for place, layer in enumerate(layers):
        for parameter in layer.parameters:
            local.cleanup.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(place >= depth)


def _list_layers(local: LocalRound) -> list[Freezable]:
    if local.network not in _layers:
        (image,), _ = local.data[:1].tensors(local.device)
        with isolate(local.network.eval(), 1, "operations"):
            _layers[local.network] = list_layers(local.network, image)
    shared = set(local.parameters.values())  # what a client keeps for itself is never frozen
    layers = [
        x._replace(parameters=[p for p in x.parameters if p in shared])
        for x in _layers[local.network]
    ]
    while not layers[-1].parameters:
        layers.pop()
    return layers
