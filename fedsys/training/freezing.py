"""A client's side of ACT: it trains only the weights that matter most to its own data."""

from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fedsys.act.fisher import fisher, largest, trainable
from fedsys.models.isolation import isolated
from fedsys.models.layers import Freezable, deepened, depth_for, layers_of, reach
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.state import State
from fedsys.training.algorithm import Hooks
from fedsys.training.local_round import LocalRound
from strategies.budgets import Budget

_known: WeakKeyDictionary[nn.Module, list[Freezable]] = WeakKeyDictionary()


class Freezing(Hooks, AbstractContextManager["Freezing"]):
    """It freezes by the Fisher information and the weights with which its last round ended."""

    def __init__(self, budget: Budget, state: State) -> None:
        self.budget = budget
        self.state = state
        self.held: list[nn.Parameter] = []
        """The parameters that get no gradient for now."""

    def __exit__(self, *error: object) -> None:
        self._hold([])  # the next client may train the same network

    def begin(self, local: LocalRound) -> None:
        if self.budget.share == 1 or "fisher" not in self.state:
            return
        information = self.state["fisher"].to(local.device)
        last_weights = self.state["local"].to(local.device)
        if self.budget.by_layer:
            self._freeze_layers(local, information * (local.start - last_weights).square())
        else:
            local.trained = trainable(information, last_weights, local.start, self.budget.share)

    def finish(self, local: LocalRound) -> None:
        if self.budget.fisher_samples:
            if self.budget.by_layer:  # the layers that the budget rules out need no scores
                layers = _layers_of(local)
                self._hold(layers[: depth_for(layers, self.budget.share)])
            self.state["fisher"] = self._fisher(local)
        if local.trained is not None:  # a learnt ternary scale reaches the frozen weights too
            local.weights = torch.where(local.trained, local.weights, local.start)
        if self.budget.fisher_samples:
            self.state["local"] = local.weights

    def _freeze_layers(self, local: LocalRound, importance: Tensor) -> None:
        """Backpropagation stops at the first layer that learns."""
        layers = _layers_of(local)
        weights = list(local.parameters.values())
        pieces = importance.split(local.layout.sizes)
        sums = dict(zip(weights, torch.stack([p.sum() for p in pieces]).tolist(), strict=True))
        importances = [sum(sums.get(weight, 0) for weight in layer.parameters) for layer in layers]
        depth = deepened(layers, depth_for(layers, self.budget.share), importances)
        self._hold(layers[:depth])
        local.reach = reach(layers, depth)

        free = [place for place, weight in enumerate(weights) if weight.requires_grad]
        chosen = largest(
            torch.cat([pieces[place] for place in free]), int(self.budget.share * len(importance))
        )
        local.trained = torch.zeros_like(importance, dtype=torch.bool)
        masks = local.trained.split(local.layout.sizes)
        for place, own in zip(free, chosen.split([len(pieces[p]) for p in free]), strict=True):
            masks[place].copy_(own)

    def _hold(self, layers: list[Freezable]) -> None:
        """These layers get no gradients, and those that were held before get them again."""
        for parameter in self.held:
            parameter.requires_grad_(True)
        self.held = [p for layer in layers for p in layer.parameters]
        for parameter in self.held:
            parameter.requires_grad_(False)

    @torch.enable_grad()
    def _fisher(self, local: LocalRound) -> Tensor:
        key = (*local.key, "fisher")
        picks = numpy_generator(*key).permutation(len(local.data))[: self.budget.fisher_samples]
        images, labels = local.data[picks].tensors(local.device)
        generator = torch_generator(*key, device=local.device)
        weights = list(local.parameters.values())
        with isolated(local.network.eval(), 1, *key):
            return fisher(lambda x: local.trainer.logits(x, generator, {}), weights, images, labels)


def _layers_of(local: LocalRound) -> list[Freezable]:
    if local.network not in _known:
        (image,), _ = local.data[:1].tensors(local.device)
        with isolated(local.network.eval(), 1, "operations"):
            _known[local.network] = layers_of(local.network, image)
    return _known[local.network]
