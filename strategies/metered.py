"""Counts the traffic of any strategy."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from fedsys.runtime.records import size_of
from strategies.wrapper import Wrapper


class Metered(Wrapper):
    """Adds `bytes_down` and `bytes_up`: the length of the arrays, as they were encoded."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self.bytes_down = sum(map(size_of, messages))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        bytes_up = sum(map(size_of, replies))
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics.update(bytes_up=bytes_up, bytes_down=self.bytes_down)
        return arrays, metrics
