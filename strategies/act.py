"""ACT, adaptive clients training: weak devices train and send only part of the model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsys.act.budgets import Budget, by_clusters
from fedsys.runtime.records import CLIENT_FAILED, from_record, to_record
from fedsys.updates import GlobalModel, Rejected, checks
from fedsys.updates.packing import MAX_EXAMPLES, TRAINED, codec_in, unpack
from strategies.wrapper import Wrapper, with_config


class ACT(Wrapper):
    """Gives each client a share ζ. The client, which has the Fisher information, picks the weights.

    `budgets` gives each node's. Without it, ζ follows from `clusters` clusters of the volumes
    that the clients report (Eqs. 15-17). It wraps any strategy, Flower's own too.
    """

    def __init__(
        self,
        strategy: Strategy,
        clusters: int = 3,
        fisher_samples: int = 16,
        budgets: Mapping[int, Budget] | None = None,
    ) -> None:
        super().__init__(strategy)
        self.clusters, self.fisher_samples, self.budgets = clusters, fisher_samples, budgets
        self.volumes: dict[int, int] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self.arrays, self.coded = arrays, any(map(_is_coded, messages))
        budgets = self.budgets or by_clusters(self.volumes, self.clusters, self.fisher_samples)
        newcomer = Budget(fisher_samples=self.fisher_samples)
        return [
            with_config(m, budget=budgets.get(m.metadata.dst_node_id, newcomer).model_dump_json())
            for m in messages
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        if not self.budgets:
            for reply in replies:
                self.note_volume(reply)
        if not self.coded:
            model = GlobalModel(from_record(self.arrays))
            replies = [_with_frozen_weights(reply, model) for reply in replies]
        return super().aggregate_train(server_round, replies)

    def note_volume(self, reply: Message) -> None:
        if reply.has_content():
            with suppress(Rejected):
                claim = checks.only(reply.content.metric_records, "metrics").get("num-examples")
                self.volumes[reply.metadata.src_node_id] = checks.checked_count(claim, MAX_EXAMPLES)


def _is_coded(message: Message) -> bool:
    return any(codec_in(config) for config in message.content.config_records.values())


def _with_frozen_weights(reply: Message, model: GlobalModel) -> Message:
    """The reply as the whole named weights that a strategy without a codec expects."""
    if reply.has_error():
        return reply
    content = RecordDict({**reply.content})
    for key, arrays in reply.content.array_records.items():
        if TRAINED in arrays:
            try:
                update, statistics = unpack(arrays, model, codec=None)
            except Rejected as reason:
                return Message(error=Error(CLIENT_FAILED, str(reason)), metadata=reply.metadata)  # type: ignore[call-overload]
            content[key] = to_record(
                model.state | model.unflatten(model.flat + update) | statistics
            )
    reply.content = content
    return reply
