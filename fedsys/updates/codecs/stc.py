"""Sparse ternary compression (Sattler et al.)."""

from typing import ClassVar, Literal

import numpy as np

from fedsys.settings import PositiveShare
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import LossyCodec
from fedsys.updates.codecs.topk import budget, largest
from fedsys.updates.layout import GlobalModel


class STCCodec(LossyCodec):
    """Of each tensor the largest share p: positions, signs, and one mean magnitude."""

    name: Literal["stc"] = "stc"
    error_feedback: bool = True
    """Each client adds what it left out to its next update."""
    sparsity: PositiveShare = 0.01
    """p, the share of each tensor that is sent, up and down."""
    sparse: ClassVar[bool] = True
    skips_zeros: ClassVar[bool] = True
    steps_down: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: np.ndarray, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        for tensor in model.pieces(update):
            write_ternary(writer, tensor, largest(tensor, self.sparsity))

    def read(self, reader: Reader, model: GlobalModel) -> np.ndarray:
        tensors = [read_ternary(reader, size, budget(self.sparsity, size)) for size in model.sizes]
        return np.concatenate(tensors)


def write_ternary(writer: Writer, tensor: np.ndarray, kept: np.ndarray) -> None:
    """μ·sign(x) at the positions `kept`, where μ is their mean magnitude."""
    values = tensor[kept]
    writer.positions(kept)
    writer.flags(values < 0)
    writer.floats(np.abs(values).sum(dtype=np.float64, keepdims=True) / max(len(values), 1))


def read_ternary(reader: Reader, size: int, at_most: int) -> np.ndarray:
    kept = reader.positions(size, at_most)
    negative, magnitude = reader.flags(len(kept)), reader.floats(1)
    tensor = np.zeros(size, np.float32)
    tensor[kept] = np.where(negative, -magnitude, magnitude)
    return tensor
