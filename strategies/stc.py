"""Sparse ternary compression, up and down."""

from typing import Any

import torch
from torch import Tensor

from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State
from fedsys.round.types import Round
from fedsys.updates import Update
from fedsys.updates.broadcast import broadcast, keep_steps, steps_in
from fedsys.updates.codecs import STCCodec
from strategies.fedavg import FedAvgSNN


class STC(FedAvgSNN):
    """The server compresses its step as the clients do theirs, with a residual of its own.

    A client that has been away gets the steps that it missed, or the whole model if that is
    shorter. The other arguments are FedAvgSNN's.
    """

    codec: STCCodec

    def __init__(self, sparsity: float = 0.01, error_feedback: bool = True, **options: Any) -> None:
        super().__init__(
            codec=STCCodec(sparsity=sparsity, error_feedback=error_feedback), **options
        )

    def downloads(self, round: Round, tensors: State) -> dict[int, State]:
        steps = steps_in(tensors)
        holds = _holds_in(tensors)
        downloads = {}
        for client in round.orders:
            # Forgotten until it answers, so that one that fails gets the whole model next time.
            missed = range(holds.pop(client, 0), round.number)
            if missed and all(number in steps for number in missed):
                downloads[client] = broadcast({n: steps[n] for n in missed}, round.model)
            else:
                downloads[client] = round.model.state
        _keep_holds(tensors, holds)
        return downloads

    def next_weights(
        self, round: Round, step: Tensor, statistics: State, updates: list[Update], tensors: State
    ) -> Tensor:
        _keep_holds(tensors, _holds_in(tensors) | {u.client: round.number for u in updates})
        step = step + tensors.get("residual", 0.0)
        rng = numpy_generator(round.seed, round.number, "broadcast")
        payload = self.codec.encode(step, round.model, rng)

        steps = steps_in(tensors) | {round.number: payload}
        while sum(map(len, steps.values())) > round.model.flat.nbytes:
            del steps[min(steps)]
        keep_steps(tensors, steps)

        sent = self.codec.decode(payload, round.model)
        if self.codec.error_feedback:
            tensors["residual"] = step - sent
        return round.model.flat + sent


def _holds_in(tensors: State) -> dict[int, int]:
    """For each client, the round whose starting model it is known to hold."""
    return dict(tensors["holds"].tolist()) if "holds" in tensors else {}


def _keep_holds(tensors: State, holds: dict[int, int]) -> None:
    tensors["holds"] = torch.tensor(list(holds.items()), dtype=torch.uint64)
