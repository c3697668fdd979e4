"""Layer-adaptive sparsified model aggregation (LASA; Xu et al., arXiv 2409.01435)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedsys.aggregation.rules import mean


def lasa(
    updates: Tensor,
    sizes: Sequence[int],
    sparsity: float = 0.3,
    length_radius: float = 1.0,
    sign_radius: float = 1.0,
) -> Tensor:
    """Each update loses its smallest values. Then each layer, of those `sizes`, is averaged over
    the clients whose length and whose share of positive values in it are both near the median.
    """
    sparse = torch.stack([_sparsified(update, sparsity) for update in updates])
    steps = []
    for layer in sparse.split(list(sizes), 1):
        lengths = torch.linalg.vector_norm(layer, dim=1, dtype=torch.float64)
        purity = (layer > 0).sum(1).double() / layer.count_nonzero(1).clamp_min(1)
        oddness = torch.maximum(_z_scores(lengths) / length_radius, _z_scores(purity) / sign_radius)
        # If all are odd, the least odd is kept. To keep all would be the plain mean.
        kept = oddness <= oddness.min().clamp_min(1)
        steps.append(mean(layer, kept.to(layer)))
    return torch.cat(steps)


def _sparsified(update: Tensor, sparsity: float) -> Tensor:
    dropped = int(sparsity * len(update))
    if not dropped:
        return update
    return update.where(update.abs() > update.abs().kthvalue(dropped).values, 0)


def _z_scores(values: Tensor) -> Tensor:
    """|x - median|/standard deviation"""
    return (values - values.quantile(0.5)).abs() / values.std(correction=0).clamp_min(1e-300)
