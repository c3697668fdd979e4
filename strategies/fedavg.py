"""Federated averaging."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedsys.aggregation import mean
from fedsys.randomness import numpy_generator
from fedsys.updates import Layout, Rejected, State, Update, checks
from fedsys.updates.wire import from_record, to_record

log = logging.getLogger("fedsys")


class FedAvgSNN(FedAvg):
    """w ← w + Σ p_k·(w_k - w), with the normalisation statistics averaged beside it.   (Eq. 3)

    It takes the place of Flower's FedAvg, whose arguments it accepts too, for any torch model.
    Its sampling is seeded, the order of the replies does not matter, and a bad reply is dropped.

    `clients` numbers the nodes, whose ids Flower draws at random: with it, a seed repeats a run.
    `max_examples` is the most that a client may claim to hold.
    """

    def __init__(
        self,
        *,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
        max_examples: int = 10**9,
        **options: Any,
    ) -> None:
        options.setdefault("min_train_nodes", 1)
        super().__init__(**options)
        self.seed, self.clients, self.max_examples = seed, clients or {}, max_examples

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.state = from_record(arrays)
        self.layout = Layout(self.state)
        self.weights = self.layout.flatten(self.state)
        self.asked = self.sample(server_round, grid)
        messages = []
        for node in self.asked:
            own_config = ConfigRecord({**config, "server-round": server_round})
            content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: own_config})
            messages.append(Message(content, node, MessageType.TRAIN))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        updates = self.accept(server_round, replies)
        metrics = _summary(updates, rejected=len(replies) - len(updates))
        if not updates:
            return None, metrics
        examples = torch.tensor([update.examples for update in updates], dtype=torch.float64)
        step = mean(torch.stack([update.delta for update in updates]), examples)
        state = self.state | self.layout.unflatten(self.weights + step)
        return to_record(state | self.combine_statistics(updates, examples)), metrics

    def client(self, node: int) -> int:
        return self.clients.get(node, node)

    def sample(self, server_round: int, grid: Grid) -> list[int]:
        """The nodes of this round: max(F·K, 1) of the K that are there."""
        while len(nodes := list(self.clients or grid.get_node_ids())) < self.min_available_nodes:
            log.info("Waiting for nodes: %d of %d", len(nodes), self.min_available_nodes)
            time.sleep(1)
        nodes.sort(key=self.client)
        count = max(round(self.fraction_train * len(nodes)), self.min_train_nodes)
        order = numpy_generator(self.seed, server_round, "sample").permutation(len(nodes))
        return [nodes[position] for position in sorted(order[:count])]

    def accept(self, server_round: int, replies: list[Message]) -> list[Update]:
        """The updates that pass every check, in the order of their clients."""
        updates, awaited = [], set(self.asked)
        for reply in sorted(replies, key=lambda reply: self.client(reply.metadata.src_node_id)):
            node = reply.metadata.src_node_id
            try:
                if node not in awaited and not reply.has_error():
                    raise Rejected("it was not asked, or has already answered")
                awaited.discard(node)
                updates.append(self.read(reply))
            except Rejected as reason:
                client = self.client(node)
                log.warning("round %d: dropped client %d's reply: %s", server_round, client, reason)
        return updates

    def read(self, reply: Message) -> Update:
        """The update in a reply. Raises Rejected if anything is wrong with it."""
        if reply.has_error():
            raise Rejected(f"the client failed with {(reply.error.reason or '')[-300:]!r}")
        metrics = checks.only(reply.content.metric_records, "metrics")
        examples = checks.checked_count(metrics.get(self.weighted_by_key), self.max_examples)
        delta, statistics = self.decode(checks.only(reply.content.array_records, "arrays"))
        checks.check_finite("the update", delta)
        reported = checks.checked_metrics(metrics, ("samples", "train_seconds", "train_loss"))
        client = self.client(reply.metadata.src_node_id)
        return Update(client, examples, delta, statistics, reported)

    def decode(self, arrays: ArrayRecord) -> tuple[torch.Tensor, State]:
        """The flat update and the statistics, from Flower's usual named weights."""
        state = checks.checked_arrays(arrays, self.state)
        statistics = {name: state[name] for name in self.layout.statistics}
        return self.layout.flatten(state) - self.weights, statistics

    def combine_statistics(self, updates: list[Update], examples: torch.Tensor) -> State:
        combined = {}
        for name in self.layout.statistics:
            model = self.state[name]
            rows = torch.stack([update.statistics[name].flatten() for update in updates])
            value = mean(rows.double(), examples).view(model.shape)
            combined[name] = (value if model.is_floating_point() else value.round()).to(model.dtype)
        return combined


def _summary(updates: list[Update], rejected: int) -> MetricRecord:
    summary = MetricRecord({"rejected": rejected})
    for name in ("samples", "train_seconds"):
        summary[name] = sum(update.metrics.get(name, 0) for update in updates)
    losses = [update.metrics["train_loss"] for update in updates if "train_loss" in update.metrics]
    if losses:
        summary["train_loss"] = sum(losses) / len(losses)
    return summary
