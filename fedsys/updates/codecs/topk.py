"""Top-κ sparsification."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.parts.settings import PositiveShare
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import LossyCodec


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


class TopKCodec(LossyCodec):
    """The largest κ share of the whole update: exact values, and Golomb-Rice coded positions."""

    name: Literal["topk"] = "topk"
    kappa: PositiveShare = 0.1
    """κ, the share of the update that is sent."""

    def write(
        self, writer: Writer, update: Tensor, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        positions = largest(update, self.kappa)
        writer.positions(positions.numpy(force=True))
        writer.floats(update[positions].numpy(force=True))

    def read(self, reader: Reader, model: GlobalModel) -> Tensor:
        positions = reader.positions(model.size, at_most=budget(self.kappa, model.size))
        return scattered(reader.floats(len(positions)), positions, model.flat)
