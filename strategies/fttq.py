"""Federated trained ternary quantisation."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flwr.app import ArrayRecord, Message, MetricRecord
from torch import Tensor

from fedsys.randomness import numpy_generator
from fedsys.updates import State, Update
from fedsys.updates.broadcast import as_steps, broadcast, steps_in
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
        self.tolerance, self.validate = tolerance, validate
        self.ternary: dict[int, bytes] = {}
        """The global weights as they were coded, by their round. Empty while they are float."""

    def caveats(self) -> Iterator[str]:
        yield from super().caveats()
        if self.validate is None:
            yield "with no data.validation, FTTQ never falls back to float weights."

    def state_dict(self) -> State:
        return super().state_dict() | as_steps(self.ternary)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.ternary = steps_in(state)

    def download(self, server_round: int, node: int, arrays: ArrayRecord) -> ArrayRecord:
        return broadcast(self.ternary, self.model) if self.ternary else arrays

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics["ternary"] = int(bool(self.ternary))
        return arrays, metrics

    def apply(
        self, server_round: int, step: Tensor, statistics: State, updates: list[Update]
    ) -> Tensor:
        model, mean = self.model, self.model.flat + step
        payload = self.codec.encode(
            mean, model, numpy_generator(self.seed, server_round, "broadcast")
        )
        ternary = self.codec.decode(payload, model)
        if self.validate:
            before, after = (
                self.validate(model.unflatten(w) | statistics) for w in (mean, ternary)
            )
            if before - after > self.tolerance:
                self.ternary = {}
                return mean
        self.ternary = {server_round: payload}
        return ternary
