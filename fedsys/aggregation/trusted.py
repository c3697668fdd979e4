"""Rules that ask a few clean samples on the server."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from fedsys.aggregation import rules
from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.aggregation.filtering import CAF, at_spread, measure_spread, standardise
from fedsys.aggregation.geometry import gram

TINY = 1e-30


class Trusting(Aggregator):
    samples: PositiveInt = 200
    """The validation samples on which the server trains as a client would."""
    needs_samples = True


class FLTrust(Trusting):
    """Updates count by how well they agree with the server's own (Cao et al., arXiv 2012.13995)."""

    name: Literal["fltrust"] = "fltrust"

    def combine(self, inputs: Inputs) -> Aggregate:
        step, trust = fltrust(inputs.updates, self.trusted_update(self.samples))
        return Aggregate(step, trust.nonzero()[:, 0].tolist())


def fltrust(updates: Tensor, trusted: Tensor) -> tuple[Tensor, Tensor]:
    """Σ t_i·u_i·‖u_0‖/‖u_i‖ / Σ t_i, and the scores t_i = max(0, cos(u_i, u_0))."""
    products = gram(updates, trusted)
    lengths = products.diagonal().sqrt().clamp_min(TINY)
    trust = (products[-1, :-1] / lengths[:-1] / lengths[-1]).clamp_min(0)
    factors = trust / trust.sum().clamp_min(TINY) * lengths[-1] / lengths[:-1]
    return factors.to(updates) @ updates, trust


class TrustedCAF(Trusting, CAF):
    """CAF with a memory, which also sees how far each client keeps going along the server's own
    update, layer by layer. A push that harms a layer points against that update there.
    """

    name: Literal["trusted-caf"] = "trusted-caf"  # type: ignore[assignment]
    memory: float = 0.99
    opinion: float = 1.0
    """The weight of the server's opinion, beside that of the updates themselves."""

    def combine(self, inputs: Inputs) -> Aggregate:
        updates, sizes = inputs.updates, self.layout.sizes
        own = self.trusted_update(self.samples)
        layers = zip(updates.split(sizes, 1), own.split(sizes), strict=True)
        along = torch.stack([rows @ way / way.norm().clamp_min(TINY) for rows, way in layers], 1)
        agreement = standardise(self._running("agreement", list(self.clients), along))
        products = self.relate(updates)
        doubts = gram(agreement.clamp_max(0))
        products += at_spread(doubts, self.opinion * measure_spread(products))
        return Aggregate(rules.mean(updates, rules.caf_weights(products, inputs.malicious)))
