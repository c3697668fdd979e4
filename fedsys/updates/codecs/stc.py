"""Sparse ternary compression (Sattler et al.)."""

from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.parts.settings import PositiveShare
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import LossyCodec
from fedsys.updates.codecs.topk import budget, largest, scattered


class STCCodec(LossyCodec):
    """Of each tensor the largest share p: positions, signs, and one mean magnitude."""

    name: Literal["stc"] = "stc"
    error_feedback: bool = True
    """Each client adds what it left out to its next update."""
    sparsity: PositiveShare = 0.01
    """p, the share of each tensor that is sent, up and down."""
    steps_down: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: Tensor, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        for tensor in update.split(model.sizes):
            write_ternary(writer, tensor, largest(tensor, self.sparsity))

    def read(self, reader: Reader, model: GlobalModel) -> Tensor:
        tensors = model.flat.split(model.sizes)
        return torch.cat([read_ternary(reader, t, budget(self.sparsity, len(t))) for t in tensors])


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
