"""Scores by which the `screening` rule finds attackers among updates, sparse or dense.

Honest updates are a little shared signal and much noise of their own. So they have similar lengths,
they agree slightly, and they stray from their mean in unrelated directions. Attackers that keep
within the honest distances, where Krum cannot tell, still have to pull one way or against the rest.
"""

from typing import NamedTuple

from torch import Tensor

from fedsys.aggregation.geometry import gram

TINY = 1e-30


class Scores(NamedTuple):
    """One for each update, in median absolute deviations from the round's median."""

    length: Tensor
    """How much too long or too short it is."""
    likeness: Tensor
    """How closely it strays together with a few others."""
    opposition: Tensor
    """How far it points against most of the others."""


def score_updates(updates: Tensor, malicious: int) -> Scores:
    products = gram(updates)
    lengths = products.diagonal().sqrt().clamp_min(TINY)
    cosines = products / lengths / lengths[:, None]
    partners = max(1, malicious - 1)
    return Scores(
        _standardise(lengths.log()).abs(),
        _standardise(_likeness(cosines, partners)),
        _standardise(_opposition(cosines, partners)),
    )


def _likeness(cosines: Tensor, partners: int) -> Tensor:
    """The mean of the largest few cos(e_i - ē, e_j - ē), where e is an update at unit length."""
    centred = cosines - cosines.mean(0) - cosines.mean(1, keepdim=True) + cosines.mean()
    spreads = centred.diagonal().clamp_min(TINY).sqrt()
    alike = (centred / spreads / spreads[:, None]).fill_diagonal_(-1)
    return alike.topk(partners).values.mean(1)


def _opposition(cosines: Tensor, partners: int) -> Tensor:
    """-Σ_j cos(u_i, u_j) without the largest few, by which attackers would vouch for each other."""
    return -cosines.sort(descending=True).values[:, 1 + partners :].sum(1)


def _standardise(values: Tensor) -> Tensor:
    deviations = values - values.median()
    return deviations / deviations.abs().median().clamp_min(TINY)
