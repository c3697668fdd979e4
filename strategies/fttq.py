"""Federated trained ternary quantisation."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State
from fedsys.round.types import Round
from fedsys.updates import Update
from fedsys.updates.broadcast import broadcast, keep_steps, steps_in
from fedsys.updates.codecs import TernaryCodec
from strategies.fedavg import FedAvgSNN


class FTTQ(FedAvgSNN):
    """Clients train and send ternary weights. The server ternarises their mean in turn.

    If that costs more than `tolerance` of the accuracy that `validate` gives for a state dict,
    it keeps the float mean for this round. The other arguments are FedAvgSNN's.
    """

    codec: TernaryCodec

    def __init__(
        self,
        threshold: float = 0.05,
        tolerance: float = 0.03,
        validate: Callable[[State], float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(codec=TernaryCodec(threshold=threshold), **options)
        self.tolerance = tolerance
        self.validate = validate

    def caveats(self) -> Iterator[str]:
        if self.validate is None:
            yield "With no data.validation, FTTQ never falls back to float weights."

    def downloads(self, round: Round, tensors: State) -> dict[int, State]:
        coded = steps_in(tensors)  # the global weights as they were coded, unless they are float
        download = broadcast(coded, round.model) if coded else round.model.state
        return dict.fromkeys(round.orders, download)

    def next_weights(
        self, round: Round, step: Tensor, statistics: State, updates: list[Update], tensors: State
    ) -> Tensor:
        model = round.model
        mean = model.flat + step
        rng = numpy_generator(round.seed, round.number, "broadcast")
        payload = self.codec.encode(mean, model, rng)
        ternary = self.codec.decode(payload, model)
        if self.validate:
            before = self.validate(model.unflatten(mean) | statistics)
            after = self.validate(model.unflatten(ternary) | statistics)
            if before - after > self.tolerance:
                keep_steps(tensors, {})
                return mean
        keep_steps(tensors, {round.number: payload})
        return ternary

    def measure(self, round: Round, updates: list[Update], tensors: State) -> dict[str, float]:
        return {"ternary": int(bool(steps_in(tensors)))}
