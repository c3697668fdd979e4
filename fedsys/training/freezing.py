"""A client's side of ACT: it trains only the weights that matter most to its own data."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedsys.act.budgets import Budget
from fedsys.act.fisher import fisher, trainable
from fedsys.models.isolation import isolated
from fedsys.randomness import numpy_generator, torch_generator
from fedsys.state import State
from fedsys.training.algorithm import Hooks
from fedsys.training.local_round import LocalRound


@dataclass
class Freezing(Hooks):
    """It freezes by the Fisher information and the weights with which its last round ended."""

    budget: Budget
    state: State

    def begin(self, local: LocalRound) -> None:
        if self.budget.share < 1 and "fisher" in self.state:
            information = self.state["fisher"].to(local.device)
            last_weights = self.state["local"].to(local.device)
            local.trained = trainable(information, last_weights, local.start, self.budget.share)

    def finish(self, local: LocalRound) -> None:
        if self.budget.fisher_samples:
            self.state["fisher"] = self._fisher(local)
        if local.trained is not None:  # a learnt ternary scale reaches the frozen weights too
            local.weights = torch.where(local.trained, local.weights, local.start)
        if self.budget.fisher_samples:
            self.state["local"] = local.weights

    @torch.enable_grad()
    def _fisher(self, local: LocalRound) -> Tensor:
        key = (*local.key, "fisher")
        picks = numpy_generator(*key).permutation(len(local.data))[: self.budget.fisher_samples]
        images, labels = local.data[picks].tensors(local.device)
        generator = torch_generator(*key, device=local.device)
        weights = list(local.parameters.values())
        with isolated(local.network.eval(), 1, *key):
            return fisher(lambda x: local.trainer.logits(x, generator, {}), weights, images, labels)
