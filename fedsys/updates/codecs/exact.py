"""No compression."""

from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codecs.base import BitCodec


class ExactCodec(BitCodec):
    """Every value as it is. It carries the part of an uncompressed update that was not frozen."""

    name: Literal["exact"] = "exact"
    skips_zeros: ClassVar[bool] = False

    def write(
        self, writer: Writer, update: Tensor, model: GlobalModel, rng: np.random.Generator
    ) -> None:
        writer.floats(update.numpy(force=True))

    def read(self, reader: Reader, model: GlobalModel) -> Tensor:
        return torch.from_numpy(reader.floats(model.size))
