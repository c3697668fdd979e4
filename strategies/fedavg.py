"""Federated averaging, and the round that every other strategy of ours builds on."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import Tensor

from fedsys.aggregation import Aggregator, Mean
from fedsys.hardware import empty_rows
from fedsys.randomness import numpy_generator
from fedsys.runtime.records import from_record, to_record
from fedsys.updates import GlobalModel, Rejected, State, Update, checks
from fedsys.updates.codecs import Codec
from fedsys.updates.packing import MAX_EXAMPLES, read_reply

log = logging.getLogger("fedsys")


class FedAvgSNN(FedAvg):
    """w ← w + Σ p_k·(w_k - w), with the normalisation statistics averaged beside it.   (Eq. 3)

    It takes the place of Flower's FedAvg, whose arguments it accepts too, for any torch model.
    Its sampling is seeded, the order of the replies does not matter, and a bad reply is dropped.

    `aggregator` replaces the weighted mean, and `codec` has the clients compress their updates.
    `clients` numbers the nodes, whose ids Flower draws at random: with it, a seed repeats a run.
    `max_examples` is the most that a client may claim to hold. With fewer than `min_replies`
    usable replies, the model stays as it was.
    """

    def __init__(
        self,
        *,
        aggregator: Aggregator | None = None,
        codec: Codec | None = None,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
        max_examples: int = MAX_EXAMPLES,
        min_replies: int = 1,
        **options: Any,
    ) -> None:
        options.setdefault("min_train_nodes", min_replies)
        super().__init__(**options)
        self.aggregator, self.codec = aggregator or Mean(), codec
        self.seed, self.clients, self.max_examples = seed, clients or {}, max_examples
        self.min_replies, self.max_samples = min_replies, checks.LARGEST
        self.custom_metrics = options.get("train_metrics_aggr_fn")
        self.asked: list[int] = []
        self.last_step: Tensor | None = None
        self.records: dict[int, float] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not self.asked:
            for caveat in self.caveats():
                log.warning("Warning: %s", caveat)
        self.model = GlobalModel(from_record(arrays))
        self.asked = self.sample(server_round, grid)
        settings = {**config, "server-round": server_round}
        if self.codec:
            settings["codec"] = self.codec.model_dump_json()
        messages = []
        for node in self.asked:
            content = RecordDict({self.configrecord_key: ConfigRecord(settings)})
            content[self.arrayrecord_key] = self.download(server_round, node, arrays)
            messages.append(Message(content, node, MessageType.TRAIN))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        # Each update goes into its row as it is read, so that only one is ever held twice.
        matrix = empty_rows(len(self.asked), self.model.flat)
        updates = [
            replace(update, delta=matrix[row].copy_(update.delta))
            for row, update in enumerate(self.accept(server_round, replies))
        ]
        metrics = self.report(updates)
        metrics["rejected"] = len(replies) - len(updates)
        if len(updates) < self.min_replies:
            return None, metrics
        if self.custom_metrics:
            sound = {update.client for update in updates}
            contents = {
                self.client(r.metadata.src_node_id): r.content for r in replies if r.has_content()
            }
            metrics.update(
                self.custom_metrics([contents[c] for c in sorted(sound)], self.weighted_by_key)
            )
        senders = [update.client for update in updates]
        records = torch.tensor([self.records.get(c, 0.0) for c in senders], dtype=torch.float64)
        result = self.aggregator(
            matrix[: len(updates)], _examples(updates), self.last_step, records
        )
        self.last_step = result.step
        if result.selected is not None:
            metrics["selected"] = [senders[row] for row in result.selected]
        if result.records is not None:
            self.records |= zip(senders, result.records.tolist(), strict=True)
        statistics = combine_statistics(updates, self.model, self.aggregator)
        weights = self.apply(server_round, self.last_step, statistics, updates)
        return to_record(self.model.state | self.model.unflatten(weights) | statistics), metrics

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Flower's, without the replies whose count would break its weighted mean."""
        sound = []
        for reply in replies:
            with suppress(Rejected):
                if reply.has_content():
                    metrics = checks.only(reply.content.metric_records, "metrics")
                    checks.checked_count(metrics.get(self.weighted_by_key), self.max_examples)
                sound.append(reply)
        return super().aggregate_evaluate(server_round, sound)

    def state_dict(self) -> State:
        """What it carries from one round to the next."""
        state = {} if self.last_step is None else {"last_step": self.last_step}
        if self.records:
            state["recorded"] = torch.tensor(list(self.records), dtype=torch.uint64)
            state["records"] = torch.tensor(list(self.records.values()), dtype=torch.float64)
        return state

    def load_state_dict(self, state: State) -> None:
        self.last_step = state.get("last_step")
        if "records" in state:
            self.records = dict(
                zip(state["recorded"].tolist(), state["records"].tolist(), strict=True)
            )

    def caveats(self) -> Iterator[str]:
        if self.codec and self.codec.sparse and self.aggregator.by_coordinate:
            yield (
                f"{self.aggregator.name} works coordinate by coordinate, and most of "
                f"{self.codec.name}'s are zero, so most of its result will be. Consider screening."
            )

    def download(self, server_round: int, node: int, arrays: ArrayRecord) -> ArrayRecord:
        """The global model, in the form in which this node gets it."""
        return arrays

    def apply(
        self, server_round: int, step: Tensor, statistics: State, updates: list[Update]
    ) -> Tensor:
        """The next global weights, flat."""
        return self.model.flat + step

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

    def accept(self, server_round: int, replies: list[Message]) -> Iterator[Update]:
        """The updates that pass every check, in the order of their clients."""
        awaited = set(self.asked)
        for reply in sorted(replies, key=lambda reply: self.client(reply.metadata.src_node_id)):
            node = reply.metadata.src_node_id
            try:
                if reply.has_error():
                    raise Rejected(f"the client failed with {(reply.error.reason or '')[-300:]!r}")
                if node not in awaited:
                    raise Rejected("it was not asked, or has already answered")
                awaited.remove(node)
                yield self.read(reply.content, self.client(node))
            except Rejected as reason:
                client = self.client(node)
                log.warning("round %d: dropped client %d's reply: %s", server_round, client, reason)

    def read(self, content: RecordDict, client: int) -> Update:
        limit, key = self.max_examples, self.weighted_by_key
        return read_reply(content, client, self.model, self.codec, limit, key, self.max_samples)

    def report(self, updates: list[Update]) -> MetricRecord:
        metrics = MetricRecord()
        for name in ("samples", "train_seconds"):
            metrics[name] = sum(update.metrics.get(name, 0) for update in updates)
        if losses := [u.metrics["train_loss"] for u in updates if "train_loss" in u.metrics]:
            metrics["train_loss"] = sum(losses) / len(losses)
        return metrics


def combine_statistics(updates: list[Update], model: GlobalModel, aggregator: Aggregator) -> State:
    """Each in its own type: an integer counter stays one."""
    combined, examples = {}, _examples(updates)
    for name, old in model.statistics_of(model.state).items():
        rows = torch.stack([update.statistics[name].flatten() for update in updates])
        value = aggregator.statistics(rows.double(), examples).view(old.shape)
        combined[name] = (value if old.is_floating_point() else value.round()).to(old.dtype)
    return combined


def _examples(updates: list[Update]) -> Tensor:
    return torch.tensor([update.examples for update in updates], dtype=torch.float64)
