"""A rule that asks a few clean samples on the server."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.aggregation.geometry import gram

TINY = 1e-30


class FLTrust(Aggregator):
    """Updates count by how well they agree with the server's own (Cao et al., arXiv 2012.13995)."""

    name: Literal["fltrust"] = "fltrust"
    samples: PositiveInt = 200
    """The validation samples on which the server trains as a client would."""
    needs_samples = True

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
