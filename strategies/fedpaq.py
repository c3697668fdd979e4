"""FedPAQ: periodic averaging, partial participation and quantised updates."""

from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.layout import Layout
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codec import LossyCodec
from strategies.fedavg import FedAvgSNN


class QSGDCodec(LossyCodec):
    """Q(x_i) = ‖x‖·sign(x_i)·l/s, with l = s·|x_i|/‖x‖ rounded up or down so that E Q(x) = x.

    x is a bucket within one tensor: one norm for a whole model would be mostly noise.
    """

    name: Literal["fedpaq"] = "fedpaq"
    levels: int = Field(16, ge=1, le=65_536)
    """s, the number of levels above zero."""
    bucket: int = Field(512, ge=1, le=10**9)
    """The most values that share a norm."""

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        values = update.numpy(force=True)
        starts, lengths = self._buckets(model)
        norms = np.sqrt(np.add.reduceat(np.square(values, dtype=np.float64), starts))
        writer.floats(norms)
        with np.errstate(invalid="ignore"):  # 0/0; or NaN, which the norm already reports
            exact = np.nan_to_num(self.levels * np.abs(values) / np.repeat(norms, lengths))
        levels = np.minimum(exact + rng.random(len(exact)), self.levels).astype(np.int64)
        sent = np.flatnonzero(levels)
        writer.positions(sent)
        writer.flags(values[sent] < 0)
        writer.naturals(levels[sent] - 1)

    def read(self, reader: Reader, model: Layout) -> Tensor:
        starts, lengths = self._buckets(model)
        norms = reader.floats(len(starts))
        sent = reader.positions(model.size, model.size)
        negative = reader.flags(len(sent))
        levels = reader.naturals(len(sent), total=len(sent) * (self.levels - 1)) + 1
        if (levels > self.levels).any():
            raise Rejected("the payload holds a level that is out of range")
        update = np.zeros(model.size, np.float32)
        update[sent] = np.where(negative, -levels, levels) / self.levels
        return torch.from_numpy(update * np.repeat(norms, lengths))

    def _buckets(self, model: Layout) -> tuple[np.ndarray, np.ndarray]:
        edges = pairwise(accumulate(model.sizes, initial=0))
        starts = np.concatenate([np.arange(start, end, self.bucket) for start, end in edges])
        return starts, np.diff(starts, append=model.size)


class FedPAQ(FedAvgSNN):
    """Clients send their update through an unbiased quantiser with `levels` levels.

    The period is the clients' local work, and the participation is `fraction_train`. The other
    arguments are FedAvgSNN's.

    For example:

        >>> strategy = FedPAQ(levels=16, fraction_train=0.5)
    """

    def __init__(
        self, levels: int = 16, bucket: int = 512, error_feedback: bool = False, **options: Any
    ) -> None:
        codec = QSGDCodec(levels=levels, bucket=bucket, error_feedback=error_feedback)
        super().__init__(codec=codec, **options)
