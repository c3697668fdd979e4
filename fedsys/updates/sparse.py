"""The largest values of a vector, and vectors that are zero but for a few."""

import numpy as np
import torch
from torch import Tensor

from fedsys.updates.bits import Reader, Writer


def budget(share: float, size: int) -> int:
    return max(1, round(share * size))


def largest(values: Tensor, share: float) -> Tensor:
    """The positions, in order, of the largest `share` of float32 magnitudes. Zeros are left out."""
    count = budget(share, len(values))
    # Without its sign, a float's bits sort as its magnitude does, with NaN on top: a model that
    # has diverged is sent, and seen.
    magnitudes = values.view(torch.int32) & 0x7FFFFFFF
    if magnitudes.is_cpu:  # where NumPy is several times faster
        least = _least_of_largest(magnitudes.numpy(), count)
        positions = torch.from_numpy(np.flatnonzero(magnitudes.numpy() >= max(least, 1)))
    else:
        least = int(magnitudes.topk(count, sorted=False).values.min())
        positions = (magnitudes >= max(least, 1)).nonzero()[:, 0]
    surplus = len(positions) - count
    if surplus > 0:
        ties = magnitudes[positions] == least
        positions = positions[~ties | (ties.cumsum(0) > surplus)]
    return positions


def _least_of_largest(magnitudes: np.ndarray, count: int) -> int:
    # Selection is many times slower among mostly equal values, as in an update that is sparse.
    if 2 * np.count_nonzero(magnitudes) < len(magnitudes):
        magnitudes = magnitudes.compress(magnitudes != 0)
    return int(np.partition(magnitudes, -count)[-count]) if len(magnitudes) >= count else 0


def scattered(values: np.ndarray, positions: np.ndarray, like: Tensor) -> Tensor:
    """Zero but for these values. Only they cross to the device that `like` is on."""
    flat = torch.zeros_like(like)
    flat[torch.from_numpy(positions).to(like.device)] = torch.from_numpy(values).to(like)
    return flat


def write_ternary(writer: Writer, tensor: Tensor, kept: Tensor) -> None:
    """μ·sign(x) at the positions `kept`, where μ is their mean magnitude."""
    values = tensor[kept].numpy(force=True)
    writer.positions(kept.numpy(force=True))
    writer.flags(values < 0)
    writer.floats(np.abs(values).sum(dtype=np.float64, keepdims=True) / max(len(values), 1))


def read_ternary(reader: Reader, like: Tensor, at_most: int) -> Tensor:
    kept = reader.positions(len(like), at_most)
    negative = reader.flags(len(kept))
    magnitude = reader.floats(1)
    return scattered(np.where(negative, -magnitude, magnitude), kept, like)
