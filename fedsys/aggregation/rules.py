"""Each rule takes an n x d matrix, one update in each row, and returns a d-vector.

`malicious` is the number of attackers that a rule assumes. The last three functions return a
matrix: they come before a rule.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fedsys.aggregation.geometry import (
    columns,
    distances_from,
    gram,
    measure_lengths,
    sort_columns,
    squared_distances,
)


def mean(updates: Tensor, weights: Tensor | None = None) -> Tensor:
    """Σ p_k·u_k, with p_k in proportion to `weights`, or equal."""
    weights = updates.new_ones(len(updates)) if weights is None else weights
    return (weights / weights.sum()).to(updates) @ updates


class RunningMean:
    """m ← m + (u - m)·p/Σp, for one u after another."""

    value: Tensor
    weight = 0.0

    def add(self, values: Tensor, weight: float) -> None:
        earlier, self.weight = self.weight, self.weight + weight
        self.value = self.value.lerp_(values, weight / self.weight) if earlier else values.clone()


def trimmed_mean(updates: Tensor, malicious: int) -> Tensor:
    """For each coordinate, the mean without the `malicious` smallest and largest values."""
    if not 0 <= 2 * malicious < len(updates):
        raise ValueError(f"Cannot trim {malicious} from each end of {len(updates)} updates.")
    kept = slice(malicious, len(updates) - malicious)
    return torch.cat([mean(sort_columns(part)[kept]) for part in columns(updates)])


def median(updates: Tensor) -> Tensor:
    """For each coordinate, the middle value, or the mean of the middle two."""
    return trimmed_mean(updates, (len(updates) - 1) // 2)


def krum_ranking(updates: Tensor, malicious: int) -> Tensor:
    """The rows from best to worst, by Σ ‖u_i - u_j‖² over the n - f - 2 nearest u_j."""
    nearest_first = squared_distances(gram(updates)).sort().values[:, 1:]
    return nearest_first[:, : max(1, len(updates) - malicious - 2)].sum(1).argsort(stable=True)


def krum(updates: Tensor, malicious: int) -> Tensor:
    """The update with the best Krum score. Its guarantee needs n ≥ 2f + 3."""
    return multi_krum(updates, malicious, keep=1)


def multi_krum(updates: Tensor, malicious: int, keep: int | None = None) -> Tensor:
    """The mean of the `keep` updates with the best Krum scores: by default, of n - f."""
    return mean(updates[krum_ranking(updates, malicious)[: keep or len(updates) - malicious]])


def geometric_median(updates: Tensor) -> Tensor:
    """argmin_z Σ ‖u_i - z‖, by Weiszfeld's z ← Σ (u_i/‖u_i - z‖) / Σ (1/‖u_i - z‖).

    z is always a mix of the updates, so only its n weights are iterated, not its d values.
    """
    products = gram(updates)
    weights = torch.full_like(products[0], 1 / len(updates))
    for _ in range(1000):
        distances = distances_from(weights, products)
        # With a floor in proportion, an update placed exactly on z cannot hold it there.
        pull = 1 / distances.clamp_min(max(1e-6 * float(distances.median()), 1e-30))
        weights, before = pull / pull.sum(), weights
        if torch.allclose(weights, before, rtol=1e-7, atol=0):
            break
    return mean(updates, weights)


def centered_clipping(
    updates: Tensor, centre: Tensor | None = None, radius: float | None = None, iterations: int = 3
) -> Tensor:
    """v ← v + mean((u_i - v)·min(1, τ/‖u_i - v‖)), from v = `centre`, or zero.

    τ is `radius`, or else the median of the distances, which needs no tuning to the model.
    """
    centre = torch.zeros_like(updates[0]) if centre is None else centre
    products = gram(updates, centre)
    point = torch.zeros_like(products[0])  # v as a mix of the updates and, last, the centre
    point[-1] = 1
    for _ in range(iterations):
        pulls = _clipping_factors(distances_from(point, products)[:-1], radius) / len(updates)
        point *= 1 - pulls.sum()
        point[:-1] += pulls
    return point[:-1].to(updates) @ updates + float(point[-1]) * centre


def caf_weights(products: Tensor, malicious: int) -> Tensor:
    """The covariance-bound agnostic filter (Allouah et al., arXiv 2505.01874).

    While the weights c add up to over n - 2f, take the top eigenvector v of the weighted
    covariance, and set c_i ← c_i·(1 - τ_i/max τ), where τ_i = (v·(u_i - μ_c))². The result is the
    c whose top eigenvalue was least. All of it can be had from the n x n dot `products`.
    """
    products = products.cpu()
    weights = torch.ones(len(products), dtype=torch.float64)
    best, least = weights, math.inf
    while weights.sum() > len(products) - 2 * malicious:
        alive = weights.nonzero()[:, 0]
        shares = weights[alive] / weights.sum()
        centring = torch.eye(len(alive)) - shares
        centred = centring @ products[alive][:, alive] @ centring.T
        values, vectors = torch.linalg.eigh(shares.sqrt()[:, None] * centred * shares.sqrt())
        if values[-1] < least:
            best, least = weights, float(values[-1])
        tau = (centred @ (shares.sqrt() * vectors[:, -1])) ** 2
        if not tau.max() > 0:  # those that are left are all alike
            break
        weights = weights.index_put((alive,), weights[alive] * (1 - tau / tau.max()))
    return best


def lasa(
    updates: Tensor,
    sizes: Sequence[int],
    sparsity: float = 0.3,
    length_radius: float = 1.0,
    sign_radius: float = 1.0,
) -> Tensor:
    """Layer-adaptive sparsified model aggregation (Xu et al., arXiv 2409.01435).

    Each update loses its smallest values. Then each layer, of those `sizes`, is averaged over
    the clients whose length and whose share of positive values in it are both near the median.
    """
    sparse = torch.stack([_sparsify(update, sparsity) for update in updates])
    steps = []
    for layer in sparse.split(list(sizes), 1):
        lengths = torch.linalg.vector_norm(layer, dim=1, dtype=torch.float64)
        purity = (layer > 0).sum(1).double() / layer.count_nonzero(1).clamp_min(1)
        oddness = torch.maximum(_z_scores(lengths) / length_radius, _z_scores(purity) / sign_radius)
        # If all are odd, the least odd is kept. To keep all would be the plain mean.
        kept = oddness <= oddness.min().clamp_min(1)
        steps.append(mean(layer, kept.to(layer)))
    return torch.cat(steps)


def _sparsify(update: Tensor, sparsity: float) -> Tensor:
    dropped = int(sparsity * len(update))
    if not dropped:
        return update
    return update.where(update.abs() > update.abs().kthvalue(dropped).values, 0)


def _z_scores(values: Tensor) -> Tensor:
    """|x - median|/standard deviation"""
    return (values - values.quantile(0.5)).abs() / values.std(correction=0).clamp_min(1e-300)


def clip_norms(updates: Tensor, radius: float | None = None) -> Tensor:
    """Shorten every update to `radius`: by default, the median of their lengths."""
    factors = _clipping_factors(measure_lengths(updates), radius)
    return updates * factors.to(updates)[:, None]


def clip_adaptively(updates: Tensor, malicious: int) -> Tensor:
    """Adaptive robust clipping (Allouah et al., arXiv 2405.14432).

    The k = ⌊2·(f/n)·(n - f)⌋ longest updates are shortened to the length of the next.
    """
    count = len(updates)
    lengths = measure_lengths(updates)
    radius = lengths.sort().values[count - 1 - 2 * malicious * (count - malicious) // count]
    return updates * _clipping_factors(lengths, float(radius)).to(updates)[:, None]


def mix_neighbours(updates: Tensor, malicious: int) -> Tensor:
    """Replace each update by the mean of the n - f nearest to it, itself included."""
    count = len(updates) - malicious
    nearest = squared_distances(gram(updates)).argsort(stable=True)[:, :count]
    return updates.new_zeros(len(updates), len(updates)).scatter_(1, nearest, 1 / count) @ updates


def _clipping_factors(lengths: Tensor, radius: float | None) -> Tensor:
    limit = lengths.median() if radius is None else radius
    return torch.where(lengths > limit, limit / lengths, 1.0)
