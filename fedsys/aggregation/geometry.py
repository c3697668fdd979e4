"""Lengths, distances and order among long vectors, from one pass over them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def columns(matrix: Tensor) -> tuple[Tensor, ...]:
    """In slices: on a CPU, narrow enough to stay in cache; on a GPU, wide enough to fill it."""
    return matrix.split(1 << 14 if matrix.is_cpu else 1 << 20, 1)


def gram(*blocks: Tensor) -> Tensor:
    """Every dot product among the rows of the blocks, which may also be single vectors.

    In float64, where no float32 update overflows and near ones still have a distance.
    """
    matrices = [torch.atleast_2d(block) for block in blocks]
    count = sum(map(len, matrices))
    products = matrices[0].new_zeros(count, count, dtype=torch.float64)
    for slices in zip(*map(columns, matrices), strict=True):
        rows = (torch.cat(slices) if len(slices) > 1 else slices[0]).detach().double()
        # NumPy sees that the product is symmetric, and works out only half of it.
        array = rows.numpy() if rows.is_cpu else rows
        products += torch.as_tensor(array @ array.T)
    return products


def measure_lengths(matrix: Tensor) -> Tensor:
    """‖u_i‖ for each row, in float64, without the other dot products that `gram` works out."""
    parts = [torch.linalg.vector_norm(part.double(), dim=1) for part in columns(matrix.detach())]
    return torch.linalg.vector_norm(torch.stack(parts), dim=0)


def squared_distances(products: Tensor) -> Tensor:
    """‖u_i - u_j‖² = u_i·u_i + u_j·u_j - 2·u_i·u_j"""
    squares = products.diagonal()
    return (squares[:, None] + squares - 2 * products).clamp_min(0)


def distances_from(point: Tensor, products: Tensor) -> Tensor:
    """‖u_i - z‖ for each i, where z = Σ point_j·u_j."""
    along = products @ point
    return (products.diagonal() - 2 * along + point @ along).clamp_min(0).sqrt()


def layer_totals(updates: Tensor, weights: Tensor, sizes: list[int]) -> Tensor:
    """Σ u and u·w, as ... x layers x 2: how an update shifts a layer's weights, and grows them."""
    layers = zip(updates.split(sizes, -1), weights.split(sizes), strict=True)
    return torch.stack([torch.stack([u.sum(-1), u @ w], -1) for u, w in layers], -2)


def sort_columns(matrix: Tensor) -> Tensor:
    """Each column in rising order, with NaN last."""
    if not matrix.is_cpu:
        return matrix.sort(0).values
    # A sorting network makes the same comparisons in every column, so it works on whole rows.
    rows = list(matrix.numpy(force=True))
    for i, j in _comparisons(len(rows)):
        rows[i], rows[j] = np.fmin(rows[i], rows[j]), np.maximum(rows[i], rows[j])
    return torch.from_numpy(np.stack(rows))


@cache
def _comparisons(count: int) -> list[tuple[int, int]]:
    """Batcher's odd-even merge sort: sorted runs of 1, 2, 4, ... are merged in twos."""
    powers = [1 << bit for bit in range((count - 1).bit_length())]
    return [
        (i, i + gap)
        for run in powers
        for gap in reversed(powers[: run.bit_length()])
        for i in range(count - gap)
        if bool(i & gap) == (gap < run) and i // (2 * run) == (i + gap) // (2 * run)
    ]
