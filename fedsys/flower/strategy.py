"""The one round inside Flower's own loop, for an app that is not ours."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsys.aggregation import Mean
from fedsys.flower.messages import read_reply, write_orders
from fedsys.flower.records import from_record, to_record
from fedsys.parts.layout import Layout
from fedsys.round.arrivals import receive
from fedsys.round.loop import begin_round, close_round, give_jobs
from fedsys.round.optimizers import ServerSGD
from fedsys.round.server import Method, Round, Server, ServerState
from fedsys.round.timing import Turnout
from fedsys.system.terminal import log
from fedsys.updates.replies import EXAMPLES

Aggregated = tuple[ArrayRecord | None, MetricRecord]
_joining: ContextVar[tuple["Wrapper", ...]] = ContextVar("joining", default=())
"""The wrappers whose `configure_train` is under way, innermost first."""


class Adapter:
    """Flower opens and closes a round in two calls, so the round waits here in between.

    `clients` numbers the nodes. Without it, a node's number is its id.
    """

    round: Round

    def __init__(self, clients: Mapping[int, int] | None = None) -> None:
        self.clients = clients or {}
        self.state = ServerState(0, {})
        self.volumes: dict[int, int] = {}
        self.asked: dict[int, Message] = {}
        self.answers: dict[int, Message] = {}
        self.sizes: dict[int, int] = {}
        """The bytes in which replies came, where a wrapper has since spelt them out."""

    def number(self, node: int) -> int:
        return self.clients.get(node, node)

    def open(
        self, server: Server, number: int, arrays: ArrayRecord, invitations: Iterable[Message]
    ) -> list[Message]:
        """Add a job to each message, which has the model. The wrappers under way join the round."""
        server = replace(server, methods=(*server.methods, *_joining.get()))
        for wrapper in _joining.get():
            wrapper.adapter = self
        self.state.round, self.state.model = number - 1, from_record(arrays)
        for method in () if self.asked else server.methods:
            method.check(server, Layout(self.state.model), self.volumes)
        self.asked = {self.number(m.metadata.dst_node_id): m for m in invitations}
        self.round = give_jobs(begin_round(server, self.state, self.volumes), sorted(self.asked))
        self.sizes = {}

        known: dict[int, Array] = {}
        for job in self.round.sent:
            message = self.asked[job.client]
            # Flower's strategies share one content among all their messages.
            content = message.content = RecordDict({**message.content})
            key, config = next(iter(content.config_records.items()), ("config", ConfigRecord()))
            content[key] = ConfigRecord({**config, **write_orders(job)})
            if job.download is not self.state.model:
                content[next(iter(content.array_records))] = to_record(job.download, known)
        return [self.asked[job.client] for job in self.round.sent]

    def read(self, replies: Iterable[Message]) -> list[Message]:
        """Decode the replies into the round. Returns those that nobody has asked for."""
        round, strays = self.round, []
        round.arrivals, round.ended, round.tallies, self.answers = {}, [], {}, {}
        awaited = {job.client: job for job in round.sent}
        for message in replies:
            if job := awaited.pop(self.number(message.metadata.src_node_id), None):
                reply = read_reply(message, job.uncompressed)
                reply = replace(reply, bytes=self.sizes.get(job.client, reply.bytes))
                self.answers[job.client] = message
                receive(round, job.client, reply)
            else:
                strays.append(message)
        return strays

    def close(self, replies: Iterable[Message]) -> Aggregated:
        round = self.round
        strays = self.read(replies)
        for stray in strays:
            reason = read_reply(stray).problem or "it was not asked, or has already answered"
            log.warning("round %d: dropped a reply, as %s", round.number, reason)
        close_round(round)
        round.metrics["rejected"] += len(strays)
        metrics = {name: value for name, value in round.report().items() if value is not None}
        return None if self.state.empty_rounds else to_record(self.state.model), MetricRecord(
            metrics
        )


class Wrapper(Strategy, Method):
    """A method that joins the round of the strategy that it wraps, however deep that lies.

    Around a strategy that is not ours it opens a round itself, and leaves the step to that one.
    """

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        self.adapter = Adapter()

    def prepare(self, replies: list[Message]) -> list[Message]:
        """The replies as the wrapped strategy is to see them."""
        return replies

    def find_nodes(self, clients: Iterable[int]) -> dict[int, int]:
        nodes = {client: node for node, client in self.adapter.clients.items()}
        return {client: nodes.get(client, client) for client in clients}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        earlier = self.adapter.asked
        token = _joining.set((self, *_joining.get()))
        try:
            messages = list(self.strategy.configure_train(server_round, arrays, config, grid))
            if self.adapter.asked is not earlier:
                return messages
            # Attackers who try out the defence take it for a mean.
            key = getattr(self.strategy, "weighted_by_key", EXAMPLES)
            server = Server((), (), Mean(), ServerSGD(), Turnout(), 0, 0, examples_key=key)
            return self.adapter.open(server, server_round, arrays, messages)
        finally:
            _joining.reset(token)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        arrays, metrics = self.strategy.aggregate_train(server_round, self.prepare(list(replies)))
        round = self.adapter.round
        round.metrics = dict(metrics or {})
        self.close(round)  # again, if the wrapped strategy is ours and has closed the round
        return arrays, MetricRecord(round.metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.strategy.summary()
