"""Sorting millions of short columns."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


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
