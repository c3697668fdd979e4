"""The attacks as functions. Most see the benign updates, an m x d matrix.

μ and σ are each coordinate's mean and unbiased standard deviation. With fewer than two benign
updates there is no σ, and the attackers send zero.
"""

from statistics import NormalDist
from typing import Literal

import torch
from torch import Tensor

from fedsys.aggregation import mean
from fedsys.aggregation.geometry import gram, squared_distances
from fedsys.updates.bits import largest

Direction = Literal["std", "unit", "sign"]


def alie(benign: Tensor, malicious: int) -> Tensor:
    """A Little Is Enough: μ + zσ, with z as large as `malicious` attackers can hide."""
    if len(benign) < 2:
        return _zero(benign)
    centre = mean(benign)
    return centre + alie_z(len(benign) + malicious, malicious) * _std(benign, centre)


def alie_z(clients: int, malicious: int) -> float:
    """z = Φ⁻¹((n - f - s)/(n - f)), where s = ⌊n/2⌋ + 1 - f must be won over. Kept in [0, 3]."""
    benign = clients - malicious
    supporters = clients // 2 + 1 - malicious
    share = (benign - supporters) / benign
    return 3.0 if share >= NormalDist().cdf(3) else NormalDist().inv_cdf(max(share, 0.5))


def ipm(benign: Tensor, epsilon: float) -> Tensor:
    """Inner product manipulation: -εμ."""
    return _zero(benign) if len(benign) < 2 else -epsilon * mean(benign)


def minmax(benign: Tensor, direction: Direction = "std") -> Tensor:
    """μ - γp, no farther from any benign update than the two farthest are from each other."""
    if len(benign) < 2:
        return _zero(benign)
    centre = mean(benign)
    return _push_to_bound(benign, centre, _direction(benign, centre, direction))


def minsum(benign: Tensor, direction: Direction = "std") -> Tensor:
    """μ - γp, whose squared distances to the benign updates add up to no more than theirs do."""
    if len(benign) < 2:
        return _zero(benign)
    centre = mean(benign)
    push = _direction(benign, centre, direction)
    # Σ_i ‖x - u_i‖² = m·‖x - μ‖² + const, so the bound is ‖γp‖ = max_i ‖u_i - μ‖.
    products = gram(benign, centre, push)
    reach = squared_distances(products)[-2, :-2].max()
    a = products[-1, -1]
    return centre - float((reach / a).sqrt()) * push if a else centre


def adaptive_minmax(benign: Tensor, kappa: float, direction: Direction = "std") -> Tensor:
    """MinMax for a server that takes only a κ share of each update.

    Plain MinMax spreads its budget over every coordinate, and Top-κ throws most of that away.
    This one is measured against the benign updates as they are sent, and spends it all on the
    κ share where they differ most. It passes through Top-κ unchanged, and lands on the bound.
    """
    if len(benign) < 2:
        return _zero(benign)
    sent = torch.stack([update * _top_mask(update, kappa) for update in benign])
    centre = mean(sent)
    spread = _std(sent, centre)
    # Where all send one value, σ is 0 and there is no room to push: μ itself has to go.
    unanimous = (sent == sent[0]).all(0) & (sent[0] != 0)
    kept = _top_mask(spread.masked_fill(unanimous, torch.inf), kappa)
    squared = squared_distances(gram(sent, centre * kept))
    if squared[-1].max() > squared[:-1, :-1].max():  # they agree so well that leaving out μ shows
        kept = _top_mask(centre, kappa)
    push = spread if direction == "std" else _direction(sent, centre, direction)
    return _push_to_bound(sent, centre * kept, push * kept)


def sparse(benign: Tensor, malicious: int, chosen: Tensor | None, z: float) -> Tensor:
    """μ - zσ at the `chosen` positions, and ALIE's much smaller z elsewhere."""
    if len(benign) < 2 or chosen is None:
        return _zero(benign)
    centre = mean(benign)
    shifts = torch.full_like(centre, alie_z(len(benign) + malicious, malicious))
    shifts[chosen] = z
    return centre - shifts * _std(benign, centre)


def most_varied(benign: Tensor, share: float) -> Tensor:
    """The positions of the `share` with the largest σ."""
    return largest(measure_spread(benign).float(), share)


def decoy(benign: Tensor, malicious: int, kappa: float, scale: float) -> Tensor:
    """A row for each attacker: copies of a benign update, and last -σ at `scale` benign lengths.

    A rule that drops a fixed number of the oddest updates spends them all on the copies.
    """
    if len(benign) < 2:
        return _zero(benign)
    rows = benign[0].repeat(malicious, 1)
    spread = measure_spread(benign)
    rows[-1] = _at_length(-spread * _top_mask(spread, kappa), scale * _sent_length(benign, kappa))
    return rows


def split(benign: Tensor, malicious: int, kappa: float) -> Tensor:
    """A row for each attacker: its own part of -σ, at the median length of what the benign send.

    The positions are dealt out in turn, as many of the largest as the codec will let through.
    """
    if len(benign) < 2:
        return _zero(benign)
    spread = measure_spread(benign)
    dealt = largest(spread.float(), min(1, malicious * kappa))
    rows = benign.new_zeros(malicious, len(spread))
    rows[torch.arange(len(dealt), device=dealt.device) % malicious, dealt] = -spread[dealt]
    return _at_length(rows, _sent_length(benign, kappa))


def measure_spread(benign: Tensor) -> Tensor:
    """σ, or zero if there is only one update."""
    return _std(benign, mean(benign)) if len(benign) > 1 else _zero(benign)


def _sent_length(benign: Tensor, kappa: float) -> Tensor:
    lengths = [update[largest(update.float(), kappa)].norm() for update in benign]
    return torch.stack(lengths).median()


def _at_length(rows: Tensor, length: Tensor) -> Tensor:
    return rows / rows.norm(dim=-1, keepdim=True).clamp_min(1e-30) * length


def _push_to_bound(benign: Tensor, start: Tensor, push: Tensor) -> Tensor:
    """start - γ·push, for the largest γ that stays within D of every benign update.

    With r_i = u_i - start, a = ‖p‖² and b_i = p·r_i, ‖r_i + γp‖² = D² is a quadratic in γ:
    γ = min_i (-b_i + √(b_i² + a·(D² - ‖r_i‖²)))/a
    """
    products = gram(benign, start, push)
    squared = squared_distances(products)
    a, b = products[-1, -1], products[-1, :-2] - products[-1, -2]
    slack = squared[:-2, :-2].max() - squared[-2, :-2]
    if not a:
        return start
    gamma = ((-b + (b**2 + a * slack).clamp_min(0).sqrt()) / a).min().clamp_min(0)
    return start - float(gamma) * push


def _direction(benign: Tensor, centre: Tensor, direction: Direction) -> Tensor:
    """p = σ, μ/‖μ‖ or sign μ. Its length does not matter, as γ makes up for it."""
    if direction == "std":
        return _std(benign, centre)
    return {"unit": centre, "sign": centre.sign()}[direction]


def _std(benign: Tensor, centre: Tensor) -> Tensor:
    # Row by row: several times faster than Tensor.std across rows, and with no m x d temporary.
    squares = torch.zeros_like(centre)
    deviation = torch.empty_like(centre)
    for update in benign:
        torch.sub(update, centre, out=deviation)
        squares.addcmul_(deviation, deviation)
    return squares.div_(len(benign) - 1).sqrt_()


def _top_mask(values: Tensor, kappa: float) -> Tensor:
    mask = torch.zeros_like(values, dtype=torch.bool)
    mask[largest(values.detach().float(), kappa)] = True
    return mask


def _zero(benign: Tensor) -> Tensor:
    return benign.new_zeros(benign.shape[1])


def noise(
    update: Tensor, std: float, generator: torch.Generator | None = None, replace: bool = False
) -> Tensor:
    """The update plus N(0, std²), or with `replace` the noise alone."""
    draw = torch.empty_like(update).normal_(0, std, generator=generator)
    return draw if replace else update + draw


def sign_flip(update: Tensor, scale: float = 1.0) -> Tensor:
    """The update, backwards."""
    return -scale * update


def drift(update: Tensor, bias: float) -> Tensor:
    """u - b·|u|, at the length of u."""
    pulled = update - bias * update.abs()
    return pulled * (update.norm() / pulled.norm().clamp_min(1e-30))


def label_flip(labels: Tensor, classes: int) -> Tensor:
    """Class c becomes class C - 1 - c."""
    return classes - 1 - labels
