"""Turns some of a strategy's clients into attackers."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from statistics import fmean
from typing import cast

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from attacks.settings import Attack, CollusiveAttack
from fedsys.aggregation import Mean
from fedsys.randomness import numpy_generator
from fedsys.runtime.records import from_record
from fedsys.updates import GlobalModel, Rejected, Update
from fedsys.updates.packing import DENSE_COPY, codec_in, pack, read_reply
from strategies.fedavg import combine_statistics
from strategies.wrapper import Wrapper, with_config


class Attacked(Wrapper):
    """Local attackers are told what to do. Colluding ones get no message: their replies are
    forged here, and meet the same codec and checks as any other.

    `attackers` holds client numbers, and `clients` gives each node's. Without it, a node's
    number is its id.
    """

    def __init__(
        self,
        strategy: Strategy,
        attack: Attack,
        attackers: Collection[int],
        *,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(strategy)
        self.attack, self.attackers = attack, attackers
        self.seed, self.clients = seed, clients or {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        benign: list[Message] = []
        self.hostile: list[Message] = []
        for message in super().configure_train(server_round, arrays, config, grid):
            node = message.metadata.dst_node_id
            is_attacker = self.clients.get(node, node) in self.attackers
            (self.hostile if is_attacker else benign).append(message)
        if not self.hostile:
            return benign
        if not isinstance(self.attack, CollusiveAttack):
            order = self.attack.model_dump_json()
            return benign + [with_config(message, attack=order) for message in self.hostile]
        self.model = GlobalModel(from_record(arrays))
        self.codec = codec_in(self.hostile[0].content.config_records["config"])
        if self.codec and self.attack.sees == "dense":
            return [with_config(message, **{DENSE_COPY: True}) for message in benign]
        return benign

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        if self.hostile and isinstance(self.attack, CollusiveAttack):
            replies += self.forge(server_round, self.attack, self.overhear(replies))
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics["attackers"] = len(self.hostile)
        if "selected" in metrics:
            selected = cast(list[int], metrics["selected"])
            metrics["selected_attackers"] = sum(client in self.attackers for client in selected)
        return arrays, metrics

    def overhear(self, replies: list[Message]) -> list[Update]:
        """The sound benign updates. It takes the dense copies out, as they are no real traffic."""
        updates = []
        for reply in replies:
            if reply.has_error():
                continue
            seen, codec = reply.content, self.codec
            if (copy := seen.pop(DENSE_COPY, None)) is not None:
                seen, codec = RecordDict({**seen.metric_records, "arrays": copy}), None
            node = reply.metadata.src_node_id
            with suppress(Rejected):  # the strategy will say what is wrong with it
                updates.append(read_reply(seen, self.clients.get(node, node), self.model, codec))
        return sorted(updates, key=lambda update: update.client)

    def forge(
        self, server_round: int, attack: CollusiveAttack, benign: list[Update]
    ) -> list[Message]:
        """Replies that claim a typical number of examples, and the benign mean's statistics."""
        model, local = self.model, dict(self.model.state)
        metrics = MetricRecord({"num-examples": 1})
        if benign:
            updates = torch.stack([update.delta for update in benign])
            forged = attack.forge(updates, len(self.hostile), getattr(self.codec, "kappa", 1.0))
            local |= model.unflatten(model.flat + forged)
            local |= combine_statistics(benign, model, Mean(weights="equal"))
            metrics = _typical_metrics(benign)
        rng = numpy_generator(self.seed, server_round, "forge")
        arrays = pack(local, model, self.codec, rng)
        # A record each, as some of Flower's strategies empty them.
        return [
            Message(
                RecordDict({"arrays": ArrayRecord(dict(arrays)), "metrics": metrics}),
                reply_to=message,
            )
            for message in self.hostile
        ]


def _typical_metrics(benign: list[Update]) -> MetricRecord:
    """The benign replies' keys, as Flower's strategies insist, but with no work claimed."""
    metrics = MetricRecord(dict.fromkeys(benign[0].metrics, 0))
    metrics["num-examples"] = round(fmean(update.examples for update in benign))
    if losses := [u.metrics["train_loss"] for u in benign if "train_loss" in u.metrics]:
        metrics["train_loss"] = fmean(losses)
    return metrics
