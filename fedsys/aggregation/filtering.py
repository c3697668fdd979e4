"""The covariance-bound agnostic filter (CAF), which can also look at each client's past."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fedsys.aggregation import rules
from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.aggregation.geometry import gram, layer_totals, squared_distances

TREND_WEIGHT = 0.25  # a few numbers vary along few directions, and at full weight would drown u


class CAF(Aggregator):
    """The mean, after weighing down the updates that lie along the direction of most variance.

    With `memory` it filters the longer vectors (u, h, t). h is a client's running mean: noise
    averages out of it, and a push that is kept up does not. t is the running mean of how the client
    shifts and grows each layer, which shows a push that is far too short to stand out in h.
    The filter's bound holds for any vectors, and so for each part of these.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(aggregator=CAF(assumed=0.25, memory=0.9))
    """

    name: Literal["caf"] = "caf"
    memory: float = Field(0.0, ge=0, lt=1)
    """The decay of each client's running means, which the filter also looks at. 0 is none."""
    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        updates = inputs.updates
        products = gram(inputs.updates)
        is_in_round = getattr(self, "clients", None) and getattr(self, "layout", None)
        if self.memory and is_in_round:  # outside one, there is no past
            spread = measure_spread(products)
            products += at_spread(push_out(gram(self.remember("mean", updates))), spread)
            products += at_spread(gram(self.find_trends(updates)), TREND_WEIGHT * spread)
        return Aggregate(rules.mean(updates, rules.caf_weights(products, inputs.malicious)))

    def find_trends(self, updates: Tensor) -> Tensor:
        totals = layer_totals(updates, self.layout.flat, self.layout.sizes).flatten(1)
        return standardise(self.remember("trend", totals))

    def remember(self, name: str, rows: Tensor) -> Tensor:
        """h ← h + (u - h)/m, with m ← ρ·m + 1, so that a newcomer's is not drawn towards zero."""
        means = []
        for client, row in zip(self.clients, rows, strict=True):
            mass = self.state.setdefault(f"{client}/{name}/mass", row.new_zeros(()))
            mean = self.state.setdefault(f"{client}/{name}", torch.zeros_like(row))
            means.append(mean.lerp_(row, 1 / mass.mul_(self.memory).add_(1)))
        return torch.stack(means)


def standardise(rows: Tensor) -> Tensor:
    """Each column in median absolute deviations from its median, or zero if most rows agree."""
    deviations = rows.double() - rows.median(0).values
    usual = deviations.abs().median(0).values
    return torch.where(usual > 0, deviations / usual, 0)


def push_out(products: Tensor) -> Tensor:
    """The products about the mean, with a row's distance d made 2·median - d if that is more.

    Copies that sit just off the mean add no variance, so the filter would favour them.
    """
    centred = products - products.mean(0) - products.mean(1, keepdim=True) + products.mean()
    distances = centred.diagonal().clamp_min(0).sqrt()
    factors = torch.where(distances > 0, 2 * distances.median() / distances - 1, 1).clamp_min(1)
    return factors[:, None] * centred * factors


def at_spread(products: Tensor, spread: float) -> Tensor:
    own = measure_spread(products)
    return products * (spread / own if own else 0)


def measure_spread(products: Tensor) -> float:
    """A typical squared distance between two rows, which a minority cannot inflate."""
    return float(squared_distances(products).median(1).values.median())
