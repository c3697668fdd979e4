"""Rules that ask a few clean samples on the server."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from fedsys.aggregation import rules
from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.aggregation.filtering import (
    CAF,
    TREND_WEIGHT,
    at_spread,
    push_out,
    standardise,
)
from fedsys.aggregation.geometry import gram

TINY = 1e-30
OPPOSITION = (2, 10)
"""In median absolute deviations: what honest clients reach, and the most that one layer counts."""


class Trusting(Aggregator):
    samples: PositiveInt = 200
    """The validation samples on which the server trains as a client would."""
    needs_samples = True


class TrustedMean(Trusting):
    """The plain mean, with the server as one more client. It is no defence, but a reference.

    For example:

        >>> rule = TrustedMean(samples=200)  # a run needs data.validation for it
    """

    name: Literal["trusted-mean"] = "trusted-mean"

    def combine(self, inputs: Inputs) -> Aggregate:
        own = self.trusted_update(self.samples)
        return Aggregate(rules.mean(inputs.updates).lerp(own, 1 / (len(inputs.updates) + 1)))


class FLTrust(Trusting):
    """Updates count by how well they agree with the server's own (Cao et al., arXiv 2012.13995).

    For example:

        >>> rule = FLTrust(samples=200)  # a run needs data.validation for it
    """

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
    """CAF with a memory for each layer by itself, and the server's update as a second opinion.

    Each layer is clipped, so that no update can spend its whole length on a small one. It is then
    filtered on what the whole updates show, on its own running means, and on how long each client
    has pulled it against the server.

    For example:

        >>> rule = TrustedCAF(samples=200, assumed=0.25)  # a run needs data.validation for it
    """

    name: Literal["trusted-caf"] = "trusted-caf"  # type: ignore[assignment]
    memory: float = Field(0.99, gt=0, lt=1)
    """The decay of each client's running means."""
    opinion: float = Field(0.05, ge=0)
    """The weight of the server's opinion, as a share of the updates' spread. 0 is none."""

    def combine(self, inputs: Inputs) -> Aggregate:
        sizes, malicious = self.layout.sizes, inputs.malicious
        layers = [rules.clip_adaptively(u, malicious) for u in inputs.updates.split(sizes, 1)]
        updates = torch.cat(layers, 1)
        pasts = [gram(means) for means in self.remember("mean", updates).split(sizes, 1)]
        opposition = self._measure_opposition(layers)

        whole = at_spread(gram(updates), 1) + at_spread(push_out(torch.stack(pasts).sum(0)), 1)
        whole += at_spread(gram(self.find_trends(updates)), TREND_WEIGHT)
        whole += self.opinion * gram(opposition) / len(sizes)
        steps = []
        for layer, past, against in zip(layers, pasts, opposition.T, strict=True):
            own = at_spread(push_out(past), 1) + self.opinion * against.outer(against)
            steps.append(rules.mean(layer, rules.caf_weights(whole + own, malicious)))
        return Aggregate(torch.cat(steps))

    def _measure_opposition(self, layers: list[Tensor]) -> Tensor:
        """Clients x layers: how far the running mean of u·u_0/(‖u_0‖·max ‖u‖) is under the rest.

        A push that harms the model has the true gradient against it, wherever it turns.
        """
        trusted = self.trusted_update(self.samples).split(self.layout.sizes)
        agreement = [
            layer @ own / (own.norm() * layer.norm(dim=1).max()).clamp_min(TINY)
            for layer, own in zip(layers, trusted, strict=True)
        ]
        scores = standardise(self.remember("agreement", torch.stack(agreement, 1)))
        return -scores.clamp(-OPPOSITION[1], -OPPOSITION[0]) - OPPOSITION[0]
