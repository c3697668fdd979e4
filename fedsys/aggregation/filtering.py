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
    """

    name: Literal["caf"] = "caf"
    memory: float = Field(0.0, ge=0, lt=1)
    """The decay of each client's running means, which the filter also looks at. 0 is none."""
    counts_attackers = True

    def combine(self, inputs: Inputs) -> Aggregate:
        updates = inputs.updates
        products = gram(inputs.updates)
        clients = getattr(self, "clients", None)
        model = getattr(self, "layout", None)
        if self.memory and clients and model:  # outside a round, there is no past
            means = self._running("mean", clients, updates)
            totals = layer_totals(updates, model.flat, model.sizes).flatten(1)
            trends = self._running("trend", clients, totals)
            spread = _spread(products)
            products += _at_spread(_pushed_out(gram(means)), spread)
            products += _at_spread(gram(_standardise(trends)), TREND_WEIGHT * spread)
        return Aggregate(rules.mean(updates, rules.caf_weights(products, inputs.malicious)))

    def _running(self, name: str, clients: list[int], rows: Tensor) -> Tensor:
        """h ← h + (u - h)/m, with m ← ρ·m + 1, so that a newcomer's is not drawn towards zero."""
        means = []
        for client, row in zip(clients, rows, strict=True):
            mass = self.state.setdefault(f"{client}/{name}/mass", row.new_zeros(()))
            mean = self.state.setdefault(f"{client}/{name}", torch.zeros_like(row))
            means.append(mean.lerp_(row, 1 / mass.mul_(self.memory).add_(1)))
        return torch.stack(means)


def _standardise(rows: Tensor) -> Tensor:
    """Each column in median absolute deviations from its median, or zero if most rows agree."""
    deviations = rows.double() - rows.median(0).values
    usual = deviations.abs().median(0).values
    return torch.where(usual > 0, deviations / usual, 0)


def _pushed_out(products: Tensor) -> Tensor:
    """The products about the mean, with a row's distance d made 2·median - d if that is more.

    Copies that sit just off the mean add no variance, so the filter would favour them.
    """
    centred = products - products.mean(0) - products.mean(1, keepdim=True) + products.mean()
    distances = centred.diagonal().clamp_min(0).sqrt()
    factors = torch.where(distances > 0, 2 * distances.median() / distances - 1, 1).clamp_min(1)
    return factors[:, None] * centred * factors


def _at_spread(products: Tensor, spread: float) -> Tensor:
    own = _spread(products)
    return products * (spread / own if own else 0)


def _spread(products: Tensor) -> float:
    """A typical squared distance between two rows, which a minority cannot inflate."""
    return float(squared_distances(products).median(1).values.median())
