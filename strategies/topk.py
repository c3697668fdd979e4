"""Federated learning with Top-κ sparsification."""

from typing import Any, Literal

import numpy as np
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.parts.settings import PositiveShare
from fedsys.round.server import Round
from fedsys.updates.bits import Reader, Writer, budget, largest, scatter
from fedsys.updates.codec import LossyCodec
from fedsys.updates.replies import Update
from strategies.fedavg import FedAvgSNN


class TopKCodec(LossyCodec):
    """The largest κ share of the whole update: exact values, and Golomb-Rice coded positions."""

    name: Literal["topk"] = "topk"
    kappa: PositiveShare = 0.1
    """κ, the share of the update that is sent."""

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        positions = largest(update, self.kappa)
        writer.positions(positions.numpy(force=True))
        writer.floats(update[positions].numpy(force=True))

    def read(self, reader: Reader, model: Layout) -> Tensor:
        positions = reader.positions(model.size, at_most=budget(self.kappa, model.size))
        return scatter(reader.floats(len(positions)), positions, model.flat)


class TopK(FedAvgSNN):
    """Clients send only the largest `kappa` share of their update.

    They have to code their replies: fedsys's do, and yours do with `clients.compression_mod`.
    The other arguments are FedAvgSNN's.

    For example:

        >>> strategy = TopK(kappa=0.1, error_feedback=True)
    """

    def __init__(self, kappa: float = 0.1, error_feedback: bool = False, **options: Any) -> None:
        super().__init__(codec=TopKCodec(kappa=kappa, error_feedback=error_feedback), **options)

    def receive(self, round: Round, update: Update) -> None:
        pieces = update.delta.split(round.model.sizes)
        for name, sent in zip(round.model.weights, pieces, strict=True):
            round.tallies[name] = round.tallies.get(name, 0) + sent.count_nonzero()

    def close(self, round: Round) -> None:
        """`kept/NAME`: how often a coordinate of that array was sent (the paper's Fig. 5b)."""
        for (name, kept), size in zip(round.tallies.items(), round.model.sizes, strict=False):
            round.metrics[f"kept/{name}"] = int(kept) / max(1, size * len(round.updates))
