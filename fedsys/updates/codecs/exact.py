"""No compression."""

from typing import Literal

import numpy as np

from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import Codec
from fedsys.updates.layout import GlobalModel


class ExactCodec(Codec):
    """Every value as it is. It carries the part of an uncompressed update that was not frozen."""

    name: Literal["exact"] = "exact"

    def write(
        self, writer: Writer, update: np.ndarray, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        writer.floats(update)

    def read(self, reader: Reader, model: GlobalModel) -> np.ndarray:
        return reader.floats(model.size)
