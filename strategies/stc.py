"""Sparse ternary compression (Sattler et al.), up and down."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import PositiveShare
from fedsys.parts.state import State
from fedsys.round.server import Round, Step
from fedsys.updates.bits import Reader, Writer, budget, largest, read_ternary, write_ternary
from fedsys.updates.codec import LossyCodec
from fedsys.updates.downlink import broadcast, keep_steps, read_steps
from strategies.fedavg import FedAvgSNN


class STCCodec(LossyCodec):
    """Of each tensor the largest share p: positions, signs, and one mean magnitude."""

    name: Literal["stc"] = "stc"
    error_feedback: bool = True
    """Each client adds what it left out to its next update."""
    sparsity: PositiveShare = 0.01
    """p, the share of each tensor that is sent, up and down."""
    steps_down: ClassVar[bool] = True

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
    """

    codec: STCCodec

    def __init__(self, sparsity: float = 0.01, error_feedback: bool = True, **options: Any) -> None:
        super().__init__(
            codec=STCCodec(sparsity=sparsity, error_feedback=error_feedback), **options
        )

    def open(self, round: Round) -> None:
        super().open(round)
        steps = read_steps(round.state.tensors)
        holds = _read_holds(round.state.tensors)
        for client, job in round.jobs.items():
            # Forgotten until it answers, so that one that fails gets the whole model next time.
            missed = range(holds.pop(client, 0), round.number)
            if missed and all(number in steps for number in missed):
                job.download = broadcast({n: steps[n] for n in missed}, round.model)
        _keep_holds(round.state.tensors, holds)

    def revise(self, round: Round, step: Step) -> Step:
        tensors = round.state.tensors
        _keep_holds(tensors, _read_holds(tensors) | {u.client: round.number for u in round.updates})
        change = step.change + tensors.get("residual", 0.0)
        rng = numpy_generator(self.seed, round.number, "broadcast")
        payload = self.codec.encode(change, round.model, rng)

        steps = read_steps(tensors) | {round.number: payload}
        while sum(map(len, steps.values())) > round.model.flat.nbytes:
            del steps[min(steps)]
        keep_steps(tensors, steps)

        sent = self.codec.decode(payload, round.model)
        if self.codec.error_feedback:
            tensors["residual"] = change - sent
        return Step(sent, round.model.flat + sent, step.statistics)


def _read_holds(tensors: State) -> dict[int, int]:
    """For each client, the round whose starting model it is known to hold."""
    return dict(tensors["holds"].tolist()) if "holds" in tensors else {}


def _keep_holds(tensors: State, holds: dict[int, int]) -> None:
    tensors["holds"] = torch.tensor(list(holds.items()), dtype=torch.uint64)
