"""Random-κ sparsification, with positions that all clients share."""

from typing import Any, ClassVar, Literal

import numpy as np
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.parts.randomness import derive_seed, numpy_generator
from fedsys.parts.settings import PositiveShare
from fedsys.parts.state import is_finite
from fedsys.round.server import Round
from fedsys.updates.bits import Reader, Writer, budget, scatter
from fedsys.updates.codec import LossyCodec
from strategies.fedavg import FedAvgSNN


class RandomKCodec(LossyCodec):
    """A random κ share of the update. Its positions follow from the round, and so are not sent."""

    name: Literal["randk"] = "randk"
    kappa: PositiveShare = 0.1
    """κ, the share of the update that is sent."""
    is_linear: ClassVar[bool] = True

    def count_values(self, size: int) -> int:
        return budget(self.kappa, size)

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        values = update.numpy(force=True)[self._draw_positions(model.size)]
        # A model that has diverged must not pass for a sound one.
        writer.floats(values if is_finite(update) else np.full_like(values, np.nan))

    def read(self, reader: Reader, model: Layout) -> Tensor:
        positions = self._draw_positions(model.size)
        return scatter(reader.floats(len(positions)), positions, model.flat)

    def _draw_positions(self, size: int) -> np.ndarray:
        generator = getattr(self, "generator", None)  # outside a round it has none
        rng = numpy_generator(generator.initial_seed() if generator else 0, "positions")
        return rng.choice(size, self.count_values(size), replace=False, shuffle=False)


class RandomK(FedAvgSNN):
    """Clients send the same random `kappa` share of their updates, so a secure sum can add them.

    The other arguments are FedAvgSNN's.

    For example:

        >>> strategy = RandomK(kappa=0.1, error_feedback=True)
    """

    def __init__(self, kappa: float = 0.1, error_feedback: bool = False, **options: Any) -> None:
        super().__init__(codec=RandomKCodec(kappa=kappa, error_feedback=error_feedback), **options)

    def open(self, round: Round) -> None:
        super().open(round)
        for job in round.jobs.values():
            job.codec_key = derive_seed(round.server.seed, round.number, "codec")
