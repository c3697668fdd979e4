"""The covariance-bound agnostic filter (CAF), which can also look at each client's past."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fedsys.aggregation import rules
from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.aggregation.geometry import gram, squared_distances


class CAF(Aggregator):
    """The mean, after weighing down the updates that lie along the direction of most variance.

    With `memory` it filters the longer vectors (u, λ·h), where h is a client's running mean. Noise
    averages out of h, and a push that an attacker keeps up does not. λ gives both halves the same
    spread. The filter's bound holds for any vectors, and so for both halves of these.
    """

    name: Literal["caf"] = "caf"
    memory: float = Field(0.0, ge=0, lt=1)
    """The decay of each client's running mean, which the filter also looks at. 0 is none."""
    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        products = gram(inputs.updates)
        clients = getattr(self, "clients", None)  # outside a round, there is no past
        if self.memory and clients:
            past = gram(self._running_means(clients, inputs.updates))
            if spread := _spread(past):
                products = products + past * (_spread(products) / spread)
        weights = rules.caf_weights(products, inputs.malicious)
        return Aggregate(rules.mean(inputs.updates, weights))

    def _running_means(self, clients: list[int], updates: Tensor) -> Tensor:
        """h ← h + (u - h)/m, with m ← ρ·m + 1, so that a newcomer's is not drawn towards zero."""
        means = []
        for client, update in zip(clients, updates, strict=True):
            mass = self.state.setdefault(f"{client}/mass", update.new_zeros(()))
            mean = self.state.setdefault(f"{client}/mean", torch.zeros_like(update))
            means.append(mean.lerp_(update, 1 / mass.mul_(self.memory).add_(1)))
        return torch.stack(means)


def _spread(products: Tensor) -> float:
    """A typical squared distance between two rows, which a minority cannot inflate."""
    return float(squared_distances(products).median(1).values.median())
