"""Top-κ sparsification."""

from typing import ClassVar, Literal

import numpy as np

from fedsys.settings import PositiveShare
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import LossyCodec
from fedsys.updates.layout import GlobalModel


def budget(share: float, size: int) -> int:
    return max(1, round(share * size))


def largest(values: np.ndarray, share: float) -> np.ndarray:
    """The positions, in order, of the largest `share` of float32 magnitudes. Zeros are left out."""
    count = budget(share, len(values))
    # Without its sign, a float's bits sort as its magnitude does, with NaN on top: a model that
    # has diverged is sent, and seen.
    magnitudes = values.view(np.int32) & 0x7FFFFFFF
    least = np.partition(magnitudes, -count)[-count]
    positions = np.flatnonzero(magnitudes >= max(least, 1))
    ties = np.flatnonzero(magnitudes[positions] == least)
    return np.delete(positions, ties[: max(0, len(positions) - count)])


class TopKCodec(LossyCodec):
    """The largest κ share of the whole update: exact values, and Golomb-Rice coded positions."""

    name: Literal["topk"] = "topk"
    kappa: PositiveShare = 0.1
    """κ, the share of the update that is sent."""
    sparse: ClassVar[bool] = True
    skips_zeros: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: np.ndarray, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        positions = largest(update, self.kappa)
        writer.positions(positions)
        writer.floats(update[positions])

    def read(self, reader: Reader, model: GlobalModel) -> np.ndarray:
        positions = reader.positions(model.size, at_most=budget(self.kappa, model.size))
        update = np.zeros(model.size, np.float32)
        update[positions] = reader.floats(len(positions))
        return update
