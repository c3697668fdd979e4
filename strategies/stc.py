"""Sparse ternary compression, up and down."""

from typing import Any

import torch
from flwr.app import ArrayRecord
from torch import Tensor

from fedsys.randomness import numpy_generator
from fedsys.updates import State, Update
from fedsys.updates.broadcast import as_steps, broadcast, steps_in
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
        self.residual: Tensor | float = 0.0
        self.steps: dict[int, bytes] = {}
        self.holds: dict[int, int] = {}
        """For each client, the round whose starting model it is known to hold."""

    def state_dict(self) -> State:
        holds = torch.tensor(list(self.holds.items()), dtype=torch.uint64)
        own = {"residual": torch.as_tensor(self.residual), "holds": holds}
        return super().state_dict() | own | as_steps(self.steps)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.residual, self.holds = state["residual"], dict(state["holds"].tolist())
        self.steps = steps_in(state)

    def download(self, server_round: int, node: int, arrays: ArrayRecord) -> ArrayRecord:
        # Forgotten until it answers, so that a client that fails gets the whole model next time.
        missed = range(self.holds.pop(self.client(node), 0), server_round)
        if not missed or any(number not in self.steps for number in missed):
            return arrays
        return broadcast({number: self.steps[number] for number in missed}, self.model)

    def apply(
        self, server_round: int, step: Tensor, statistics: State, updates: list[Update]
    ) -> Tensor:
        self.holds |= {update.client: server_round for update in updates}
        step = step + self.residual
        rng = numpy_generator(self.seed, server_round, "broadcast")
        self.steps[server_round] = payload = self.codec.encode(step, self.model, rng)
        while sum(map(len, self.steps.values())) > self.model.flat.nbytes:
            del self.steps[min(self.steps)]
        sent = self.codec.decode(payload, self.model)
        if self.codec.error_feedback:
            self.residual = step - sent
        return self.model.flat + sent
