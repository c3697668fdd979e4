"""FTTQ's ternary weights (Xu et al.)."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import BitCodec
from fedsys.updates.codecs.stc import read_ternary, write_ternary


class TernaryCodec(BitCodec):
    """The weights themselves, not their change: scale·sign(W) where |W| > Δ, and else 0.

    The first and last layers, biases and normalisation stay float.
    """

    name: Literal["fttq"] = "fttq"
    threshold: float = Field(0.05, ge=0, lt=1)
    """Δ, as a share of a layer's largest magnitude."""
    skips_zeros: ClassVar[bool] = False
    sends_weights: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: Tensor, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        for name, tensor in zip(model.weights, update.split(model.sizes), strict=True):
            if name in model.inner_layers:
                magnitudes = tensor.abs()
                small = magnitudes <= self.threshold * (magnitudes.max() if len(tensor) else 0)
                write_ternary(writer, tensor, (~small).nonzero()[:, 0])
            else:
                writer.floats(tensor.numpy(force=True))

    def read(self, reader: Reader, model: GlobalModel) -> Tensor:
        tensors = [
            read_ternary(reader, like, len(like))
            if name in model.inner_layers
            else torch.from_numpy(reader.floats(len(like))).to(like)
            for name, like in zip(model.weights, model.flat.split(model.sizes), strict=True)
        ]
        return torch.cat(tensors)
