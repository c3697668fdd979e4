"""FTTQ's ternary weights (Xu et al.)."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import Codec
from fedsys.updates.codecs.stc import read_ternary, write_ternary
from fedsys.updates.layout import GlobalModel


class TernaryCodec(Codec):
    """The weights themselves, not their change: scale·sign(W) where |W| > Δ, and else 0.

    The first and last layers, biases and normalisation stay float.
    """

    name: Literal["fttq"] = "fttq"
    threshold: float = Field(0.05, ge=0, lt=1)
    """Δ, as a share of a layer's largest magnitude."""
    sends_weights: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: np.ndarray, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        for name, tensor in zip(model.weights, model.pieces(update), strict=True):
            if name in model.inner_layers:
                magnitudes = np.abs(tensor)
                small = magnitudes <= self.threshold * magnitudes.max(initial=0)
                write_ternary(writer, tensor, np.flatnonzero(~small))
            else:
                writer.floats(tensor)

    def read(self, reader: Reader, model: GlobalModel) -> np.ndarray:
        tensors = [
            read_ternary(reader, size, size) if name in model.inner_layers else reader.floats(size)
            for name, size in zip(model.weights, model.sizes, strict=True)
        ]
        return np.concatenate(tensors)
