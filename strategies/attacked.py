"""Turns some of a strategy's clients into attackers."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from attacks.base import Attack, CollusiveAttack
from fedsys.aggregation import Aggregator, Mean
from fedsys.flower.records import from_record
from fedsys.parts.state import State
from fedsys.round.closing import attack_metrics
from fedsys.round.decoding import decode, remember_decoders
from fedsys.round.forging import forge
from fedsys.round.opening import attacking, under_attack
from fedsys.round.types import Round
from fedsys.runtime.messages import orders_in, reply_in, reply_message, with_orders
from fedsys.system.hardware import empty_rows
from fedsys.updates import GlobalModel, Update
from strategies.fedavg import FedAvgSNN
from strategies.wrapper import Wrapper


class Attacked(Wrapper):
    """Local attackers are told what to do. Colluding ones get no message: their replies are
    forged here, and meet the same codec and checks as any other.

    `attackers` holds client numbers, and `clients` gives each node's. Without it, a node's
    number is its id. It wraps any strategy, Flower's own too.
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
        self.attack = attack
        self.attackers = attackers
        self.seed = seed
        self.clients = clients or {}
        self.tensors: State = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = super().configure_train(server_round, arrays, config, grid)
        self._messages = {self._client(m.metadata.dst_node_id): m for m in messages}
        honest = {client: orders_in(message) for client, message in self._messages.items()}
        orders, colluders = under_attack(honest, self.attack, self.attackers)
        model = GlobalModel(from_record(arrays))
        deltas = empty_rows(len(orders), model.flat)
        self._round = Round(server_round, self.seed, model, self.tensors, orders, deltas, colluders)
        return [with_orders(self._messages[c], orders[c]) for c in self._round.trainees]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        replies = list(replies)
        if self._round.colluders and isinstance(self.attack, CollusiveAttack):
            benign = self._overhear(replies)
            forged, round = forge(self.attack, *self._defence(), benign)
            own = ("attack/", "colluder/", "codec/")
            self.tensors = {name: t for name, t in round.tensors.items() if name.startswith(own)}
            remember_decoders(benign, self.tensors)
            replies += [reply_message(forged[c], to=self._messages[c]) for c in forged]
        arrays, metrics = super().aggregate_train(server_round, replies)
        hostile = attacking(self._round.orders, self.attack, self.attackers)
        metrics.update(attack_metrics(hostile, metrics))
        return arrays, metrics

    def _defence(self) -> tuple[Aggregator, Round]:
        """The rule, and the round with what it remembers. Flower's strategies count as a mean."""
        inner = self.strategy
        while isinstance(inner, Wrapper):
            inner = inner.strategy
        if not isinstance(inner, FedAvgSNN):
            return Mean(), self._round
        return inner.aggregator, replace(self._round, tensors=self._round.tensors | inner.tensors)

    def _overhear(self, replies: list[Message]) -> list[Update]:
        """The sound benign updates. The wrapped strategy will say what is wrong with the others."""
        round = self._round
        by_client = {self._client(reply.metadata.src_node_id): reply for reply in replies}
        arrivals = (
            decode(round, client, reply_in(by_client[client], round.orders[client].uncompressed))
            for client in sorted(by_client.keys() & round.trainees)
        )
        return [arrival for arrival in arrivals if isinstance(arrival, Update)]

    def _client(self, node: int) -> int:
        return self.clients.get(node, node)
