"""Sparse ternary compression (Sattler et al.), up and down."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.parts.settings import PositiveShare
from fedsys.updates.bits import Reader, Writer, budget, largest, read_ternary, write_ternary
from fedsys.updates.codec import LossyCodec
from strategies.downlink import Downlink
from strategies.fedavg import FedAvgSNN


class STCCodec(LossyCodec):
    """Of each tensor the largest share p: positions, signs, and one mean magnitude."""

    name: Literal["stc"] = "stc"
    error_feedback: bool = True
    """Each client adds what it left out to its next update."""
    sparsity: PositiveShare = 0.01
    """p, the share of each tensor that is sent, up and down."""

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        for tensor in update.split(model.sizes):
            write_ternary(writer, tensor, largest(tensor, self.sparsity))

    def read(self, reader: Reader, model: Layout) -> Tensor:
        tensors = model.flat.split(model.sizes)
        return torch.cat([read_ternary(reader, t, budget(self.sparsity, len(t))) for t in tensors])


class STC(FedAvgSNN):
    """Sparse ternary compression: the signs of the largest values, up and down.

    The server has a residual of its own. A client that has been away gets the steps that it missed,
    or the whole model if that is shorter. The other arguments are FedAvgSNN's.

    For example:

        >>> strategy = STC(sparsity=0.01, fraction_train=0.5)
    """

    codec: STCCodec

    def __init__(self, sparsity: float = 0.01, error_feedback: bool = True, **options: Any) -> None:
        codec = STCCodec(sparsity=sparsity, error_feedback=error_feedback)
        super().__init__(codec=codec, downlink=Downlink(codec, error_feedback), **options)
