"""ACT, adaptive clients training: weak devices train and send only part of the model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsys.flower.records import from_record
from fedsys.parts.state import prefixed, under
from fedsys.runtime.messages import (
    arrays_in,
    asks_for_codec,
    has_array,
    metrics_in,
    orders_in,
    turned_down,
    with_arrays,
    with_orders,
)
from fedsys.updates import GlobalModel, Rejected, checks
from fedsys.updates.coding import TRAINED, Coder
from fedsys.updates.extras import EXTRA, without_extras
from fedsys.updates.packing import unpack
from fedsys.updates.replies import EXAMPLES
from strategies.budgets import Budget, by_clusters
from strategies.wrapper import Wrapper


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
        self.clusters = clusters
        self.fisher_samples = fisher_samples
        self.budgets = budgets
        self.volumes: dict[int, int] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self.arrays = arrays
        self.coded = any(map(asks_for_codec, messages))
        budgets = self.budgets or by_clusters(self.volumes, self.clusters, self.fisher_samples)
        newcomer = Budget(fisher_samples=self.fisher_samples)
        for message in messages:
            budget = budgets.get(message.metadata.dst_node_id, newcomer)
            with_orders(message, replace(orders_in(message), budget=budget))
        return messages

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
        with suppress(Rejected):
            claim = metrics_in(reply).get(EXAMPLES)
            volume = checks.checked_count(claim, checks.MAX_EXAMPLES)
            self.volumes[reply.metadata.src_node_id] = volume


def _with_frozen_weights(reply: Message, model: GlobalModel) -> Message:
    """The reply as the whole named weights that a strategy without a codec expects."""
    if not has_array(reply, TRAINED):
        return reply
    try:
        arrays = arrays_in(reply)
        update, statistics = unpack(without_extras(arrays), Coder(model, None, {}))
    except Rejected as reason:
        return turned_down(reply, str(reason))
    whole = model.state | model.unflatten(model.flat + update) | statistics
    return with_arrays(reply, whole | prefixed(EXTRA, under(EXTRA, arrays)))
