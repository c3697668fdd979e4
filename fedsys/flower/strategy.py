"""The one round as a Flower strategy, for an app that is not ours.

Flower's loop opens and closes a round in two calls, so the round waits here in between.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsys.aggregation import Mean
from fedsys.flower.messages import read_metrics, read_reply, write_orders
from fedsys.flower.records import from_record, to_record
from fedsys.parts.layout import Layout
from fedsys.parts.state import State, add_prefix, select
from fedsys.round.arrivals import decode
from fedsys.round.loop import close_round, open_round
from fedsys.round.optimizers import ServerSGD
from fedsys.round.server import Method, Round, Server, ServerState, Step
from fedsys.round.timing import Synchronous
from fedsys.system.terminal import log
from fedsys.updates.replies import EXAMPLES

CLIENT = "client/"


class RoundStrategy(Strategy, Method):
    """`clients` numbers the nodes. Without it, a node's number is its id."""

    def __init__(self, clients: Mapping[int, int] | None = None) -> None:
        self.clients = clients or {}
        self.wrappers: list[Method] = []
        """The strategies around this one, innermost first, while they have it open a round."""
        self._state = ServerState(0, {})
        self._volumes: dict[int, int] = {}
        self._round: Round | None = None

    @abstractmethod
    def build_server(self, clients: int, wrappers: Sequence[Method] = ()) -> Server:
        """These settings as the round takes them, for a federation of so many clients."""

    @abstractmethod
    def invite(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """A message with the model for each node that is drawn. The jobs are added to them."""

    def client(self, node: int) -> int:
        return self.clients.get(node, node)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        invitations = self.invite(server_round, arrays, config, grid)
        self._asked = {self.client(m.metadata.dst_node_id): m for m in invitations}
        server = self.build_server(len(self.clients or list(grid.get_node_ids())), self.wrappers)
        state = self._state
        state.round, state.model = server_round - 1, from_record(arrays)
        for method in () if self._round else server.methods:
            method.check(server, Layout(state.model), self._volumes)
        round = self._round = open_round(server, state, sorted(self._asked), self._volumes)

        known: dict[int, Array] = {}
        for job in round.sent:
            message = self._asked[job.client]
            # Flower's strategies share one content among all their messages.
            content = message.content = RecordDict({**message.content})
            key = next(iter(content.config_records), "config")
            content[key] = ConfigRecord(
                {**content.config_records.get(key, {}), **write_orders(job)}
            )
            if job.download is not state.model:
                content[next(iter(content.array_records))] = to_record(job.download, known)
        return [self._asked[job.client] for job in round.sent]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        round = self._round
        assert round, "configure_train opens the round"
        round.arrivals, round.metrics, self._replies = {}, {}, {}
        awaited = {job.client: job for job in round.sent}
        strays = 0
        for message in replies:
            client = self.client(message.metadata.src_node_id)
            if job := awaited.pop(client, None):
                self._replies[client] = message
                round.arrivals[client] = decode(
                    round, client, read_reply(message, job.uncompressed)
                )
            else:
                reply = read_reply(message)
                reason = reply.problem or "it was not asked, or has already answered"
                log.warning("round %d: dropped a reply of %d: %s", server_round, client, reason)
                strays += 1
        close_round(round)
        round.metrics["rejected"] += strays
        self._volumes |= {update.client: update.examples for update in round.updates}
        metrics = {name: value for name, value in round.report().items() if value is not None}
        arrays = None if self._state.empty_rounds else to_record(self._state.model)
        return arrays, MetricRecord(metrics)

    def state_dict(self) -> State:
        """What it carries from one round to the next."""
        state = dict(self._state.tensors)
        for client, own in self._state.by_client.items():
            state |= add_prefix(f"{CLIENT}{client}/", own)
        return {name: tensor.clone() for name, tensor in state.items()}

    def load_state_dict(self, state: State) -> None:
        copies = {name: tensor.clone() for name, tensor in state.items()}
        shared = {name: tensor for name, tensor in copies.items() if not name.startswith(CLIENT)}
        self._state = ServerState(0, {}, shared)
        for key, tensor in select(CLIENT, copies).items():
            client, _, name = key.partition("/")
            self._state.by_client[int(client)][name] = tensor


class Delegate(Strategy):
    """It leaves evaluation to another strategy."""

    strategy: Strategy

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


class Foreign(Delegate, RoundStrategy):
    """Someone else's strategy in our round. It draws the nodes, and makes the next model."""

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy = strategy

    def build_server(self, clients: int, wrappers: Sequence[Method] = ()) -> Server:
        """Attackers who try out the defence take it for a mean."""
        key = getattr(self.strategy, "weighted_by_key", EXAMPLES)
        parts = Mean(), ServerSGD(), Synchronous()
        return Server((self, *wrappers), (), *parts, seed=0, clients=clients, examples_key=key)

    def invite(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def revise(self, round: Round, step: Step) -> Step:
        """It is given each update as the whole named weights that it expects."""
        model = round.model
        real = [
            read_metrics(self._replies[u.client])
            for u in round.updates
            if u.client in self._replies
        ]
        replies = []
        for update in round.updates:
            asked, reply = self._asked[update.client], self._replies.get(update.client)
            # Flower's strategies insist on the same keys in every reply, and so in a forged one.
            claims = {**(real[0] if real else {}), **update.metrics}
            claims[round.server.examples_key] = update.examples
            content = RecordDict({**reply.content} if reply else {"metrics": MetricRecord(claims)})
            whole = model.state | model.unflatten(model.flat + update.delta) | update.statistics
            content[next(iter(content.array_records), "arrays")] = to_record(whole)
            replies.append(Message(content, reply_to=asked))
        arrays, metrics = self.strategy.aggregate_train(round.number, replies)
        round.metrics |= metrics or {}
        state = from_record(arrays) if arrays else model.state
        statistics = {
            name: state[name].to(step.statistics[name].dtype) for name in model.statistics
        }
        return Step(step.change, model.flatten(state), statistics)


class Wrapper(Delegate, Method):
    """A method that joins the round of another strategy, be that ours or Flower's own."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy
        ours = strategy if isinstance(strategy, RoundStrategy | Wrapper) else Foreign(strategy)
        self._inner: RoundStrategy | Wrapper = ours
        self._core: RoundStrategy = ours._core if isinstance(ours, Wrapper) else ours

    def find_nodes(self, clients: Iterable[int]) -> dict[int, int]:
        nodes = {client: node for node, client in self._core.clients.items()}
        return {client: nodes.get(client, client) for client in clients}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._core.wrappers.insert(0, self)
        try:
            return list(self._inner.configure_train(server_round, arrays, config, grid))
        finally:
            self._core.wrappers.remove(self)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        return self._inner.aggregate_train(server_round, replies)
