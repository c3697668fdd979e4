"""Federated averaging as a Flower strategy, which every other strategy of ours builds on."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import Tensor

from fedsys.aggregation import Aggregator, Mean
from fedsys.flower.records import from_record, to_record
from fedsys.parts.state import State
from fedsys.round.aggregating import aggregate
from fedsys.round.closing import accept, training_metrics
from fedsys.round.decoding import decode
from fedsys.round.defence import check_defence
from fedsys.round.opening import open_round
from fedsys.round.optimizer import ServerOptimizer, ServerSGD
from fedsys.round.server import Method, Server
from fedsys.round.types import Limits, ServerState
from fedsys.runtime.messages import metrics_in, reply_in, written
from fedsys.training.algorithm import Algorithm, Plain
from fedsys.updates import GlobalModel, Rejected, Rejection, Update, checks
from fedsys.updates.codecs import Codec

log = logging.getLogger("fedsys")


class FedAvgSNN(FedAvg, Method):
    """w ← w + Σ p_k·(w_k - w), with the normalisation statistics averaged beside it.   (Eq. 3)

    It takes the place of Flower's FedAvg, whose arguments it accepts too, for any torch model.
    Its sampling is seeded, the order of the replies does not matter, and a bad reply is dropped.

    `aggregator` replaces the weighted mean, and `codec` has the clients compress their updates.
    `clients` numbers the nodes, whose ids Flower draws at random: with it, a seed repeats a run.
    `max_examples` is the most that a client may claim to hold. With fewer than `min_replies`
    usable replies, or too few for a robust rule, the model stays as it was. The options may also
    name a `server_optimizer`, and an `algorithm` for fedsys's own clients.

    fedsys's loop uses it only as a `Method`. The rest is for Flower's loop, which opens and closes
    a round in two calls, so that the round and the state have to wait here in between.
    """

    def __init__(
        self,
        *,
        aggregator: Aggregator | None = None,
        codec: Codec | None = None,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
        max_examples: int = checks.MAX_EXAMPLES,
        min_replies: int = 1,
        **options: Any,
    ) -> None:
        self.server_optimizer: ServerOptimizer = options.pop("server_optimizer", ServerSGD())
        self.algorithm: Algorithm = options.pop("algorithm", Plain())
        options.setdefault("min_train_nodes", min_replies)
        super().__init__(**options)
        self.aggregator = aggregator or Mean()
        self.codec = codec
        self.seed = seed
        self.clients = clients or {}
        self.max_examples = max_examples
        self.min_replies = min_replies
        self.custom_metrics = options.get("train_metrics_aggr_fn")
        self.tensors: State = {}
        self.asked: list[int] = []

    def server(self, clients: int) -> Server:
        """These settings as the round takes them, for a federation of so many clients."""
        return Server(
            self,
            self.aggregator,
            self.server_optimizer,
            self.algorithm,
            self.seed,
            clients,
            self.fraction_train,
            self.min_train_nodes,
            self.min_replies,
            Limits(self.max_examples, examples_key=self.weighted_by_key),
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        first = not self.asked
        self.asked = self.sample(server_round, grid)
        self._size = len(self.clients or list(grid.get_node_ids()))
        clients = sorted(map(self.client, self.asked))
        state = ServerState(server_round - 1, from_record(arrays), self.tensors)
        self._round = open_round(self.server(self._size), state, clients)
        self.tensors = dict(self._round.tensors)
        if first:
            check_defence(self.aggregator, len(clients), self.codec, self.model)
            for caveat in self.caveats():
                log.info("%s", caveat)

        messages = []
        for node in self.asked:
            orders = written(self._round.orders[self.client(node)])
            content = RecordDict({self.configrecord_key: ConfigRecord({**config, **orders})})
            content[self.arrayrecord_key] = self.download(server_round, node, arrays)
            messages.append(Message(content, node, MessageType.TRAIN))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        arrivals = [(self.client(reply.metadata.src_node_id), reply) for reply in replies]
        arrivals.sort(key=lambda arrival: arrival[0])
        updates, metrics = accept(self._round, list(self._decoded(arrivals)))
        if len(updates) < max(self.min_replies, self.aggregator.fewest_replies()):
            return None, MetricRecord({**metrics, **self.report(updates)})

        step = aggregate(self.server(self._size), self._round, updates, self.tensors)
        weights = self.apply(server_round, step.weights, step.statistics, updates)
        metrics |= self.report(updates)
        if step.selected is not None:
            metrics["selected"] = step.selected
        if self.custom_metrics:
            first = dict(reversed(arrivals))
            contents = [first[update.client].content for update in updates]
            metrics |= self.custom_metrics(contents, self.weighted_by_key)
        model = self.model.state | self.model.unflatten(weights) | step.statistics
        return to_record(model), MetricRecord(metrics)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Flower's, without the replies whose count would break its weighted mean."""
        sound = []
        for reply in replies:
            with suppress(Rejected):
                if reply.has_content():
                    claim = metrics_in(reply).get(self.weighted_by_key)
                    checks.checked_count(claim, self.max_examples)
                sound.append(reply)
        return super().aggregate_evaluate(server_round, sound)

    def state_dict(self) -> State:
        """What it carries from one round to the next."""
        return dict(self.tensors)

    def load_state_dict(self, state: State) -> None:
        self.tensors = dict(state)

    def _decoded(self, arrivals: list[tuple[int, Message]]) -> Iterator[Update | Rejection]:
        awaited = set(self._round.orders)
        for client, message in arrivals:
            reply = reply_in(message)
            if client in awaited or message.has_error():
                awaited.discard(client)
                yield decode(self._round, client, reply)
            else:
                yield Rejection(client, "it was not asked, or has already answered", {}, 0)

    # A subclass in a Flower app of your own may override what follows.

    @property
    def model(self) -> GlobalModel:
        """The model that the open round began with."""
        return self._round.model

    def client(self, node: int) -> int:
        return self.clients.get(node, node)

    def sample(self, server_round: int, grid: Grid) -> list[int]:
        """The nodes of this round."""
        while len(nodes := list(self.clients or grid.get_node_ids())) < self.min_available_nodes:
            log.info("Waiting for nodes: %d of %d", len(nodes), self.min_available_nodes)
            time.sleep(1)
        node_of = {self.client(node): node for node in nodes}
        return [node_of[client] for client in self.server(len(nodes)).sample(server_round, node_of)]

    def download(self, server_round: int, node: int, arrays: ArrayRecord) -> ArrayRecord:
        """The global model, in the form in which this node gets it."""
        download = self._round.downloads[self.client(node)]
        return arrays if download.keys() == arrays.keys() else to_record(download)

    def apply(
        self, server_round: int, step: Tensor, statistics: State, updates: list[Update]
    ) -> Tensor:
        """The next global weights, flat."""
        return self.next_weights(self._round, step, statistics, updates, self.tensors)

    def report(self, updates: list[Update]) -> MetricRecord:
        """The round's metrics of training, and this strategy's own."""
        own = self.measure(self._round, updates, self.tensors)
        return MetricRecord(training_metrics(updates) | own)
