"""Federated averaging, which every other strategy of ours builds on."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedsys.aggregation import Aggregator, Mean
from fedsys.aggregation.aggregators import DENSE, check_defence, needs_density, refuse_sparse
from fedsys.errors import Rejected
from fedsys.flower.messages import read_metrics
from fedsys.flower.strategy import RoundStrategy
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.parts.state import State, select
from fedsys.round.optimizers import ServerOptimizer, ServerSGD
from fedsys.round.server import Method, Round, Server
from fedsys.round.timing import Synchronous
from fedsys.system.terminal import log
from fedsys.training.algorithm import Algorithm
from fedsys.training.hooks import Hooks
from fedsys.updates.codec import Codec
from fedsys.updates.replies import MAX_EXAMPLES, check_count
from fedsys.updates.uplink import Uplink

ROUNDS_TO_FILL = 20


class FedAvgSNN(RoundStrategy, FedAvg):
    """w ← w + Σ p_k·(w_k - w), with the normalisation statistics averaged beside it.   (Eq. 3)

    It takes the place of Flower's FedAvg, whose arguments it accepts too, for any torch model.
    Its sampling is seeded, the order of the replies does not matter, and a bad reply is dropped.

    `aggregator` replaces the weighted mean, and `codec` has the clients compress their updates.
    `clients` numbers the nodes, whose ids Flower draws at random: with it, a seed repeats a run.
    `max_examples` is the most that a client may claim to hold. With fewer than `min_replies`
    usable replies, or too few for a robust rule, the model stays as it was. `algorithm` is one or
    a list, for fedsys's own clients.
    """

    def __init__(
        self,
        *,
        aggregator: Aggregator | None = None,
        codec: Codec | None = None,
        algorithm: Algorithm | Sequence[Algorithm] = (),
        server_optimizer: ServerOptimizer | None = None,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
        max_examples: int = MAX_EXAMPLES,
        min_replies: int = 1,
        **options: Any,
    ) -> None:
        RoundStrategy.__init__(self, clients)
        options.setdefault("min_train_nodes", min_replies)
        FedAvg.__init__(self, **options)
        self.aggregator = aggregator or Mean()
        self.codec = codec
        self.hooks: dict[str, Hooks] = {}
        """What every client runs after the algorithms."""
        self.algorithms = (algorithm,) if isinstance(algorithm, Algorithm) else algorithm
        self.server_optimizer = server_optimizer or ServerSGD()
        self.seed = seed
        self.max_examples = max_examples
        self.min_replies = min_replies
        self.custom_metrics = options.get("train_metrics_aggr_fn")

    def build_server(self, clients: int, wrappers: Sequence[Method] = ()) -> Server:
        needed = max(self.min_replies, self.aggregator.fewest_replies())
        return Server(
            (self, *wrappers),
            self.algorithms,
            self.aggregator,
            self.server_optimizer,
            Synchronous(self.fraction_train, self.min_train_nodes, needed),
            self.seed,
            clients,
            self.max_examples,
            self.weighted_by_key,
        )

    def check(self, server: Server, model: Layout, volumes: Mapping[int, int]) -> None:
        rule, codec = server.aggregator, self.codec
        check_defence(rule, len(server.draw(1, range(server.clients))))
        if codec and needs_density(rule) and _measure_density(codec, model) < DENSE:
            refuse_sparse(rule, codec.name, "Set strategy.name=ef21 with a kappa of 0.05 or more")

    def open(self, round: Round) -> None:
        for job in round.jobs.values():
            job.codec = self.codec
            job.hooks |= self.hooks

    # The rest is for Flower's own loop.

    def invite(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        while len(nodes := list(self.clients or grid.get_node_ids())) < self.min_available_nodes:
            log.info("Waiting for nodes: %d of %d", len(nodes), self.min_available_nodes)
            time.sleep(1)
        node_of = {self.client(node): node for node in nodes}
        content = RecordDict({self.configrecord_key: config, self.arrayrecord_key: arrays})
        drawn = self.build_server(len(nodes)).draw(server_round, node_of)
        return [Message(content, node_of[client], MessageType.TRAIN) for client in drawn]

    def close(self, round: Round) -> None:
        if self.custom_metrics and not round.state.empty_rounds:
            sound = (self._replies.get(update.client) for update in round.updates)
            contents = [reply.content for reply in sound if reply]
            round.metrics |= self.custom_metrics(contents, self.weighted_by_key)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Flower's, without the replies whose count would break its weighted mean."""
        sound = []
        for reply in replies:
            with suppress(Rejected):
                if reply.has_content():
                    claim = read_metrics(reply).get(self.weighted_by_key)
                    check_count(claim, self.max_examples)
                sound.append(reply)
        return super().aggregate_evaluate(server_round, sound)


def _measure_density(codec: Codec, model: Layout) -> float:
    """The share of a random update that reaches the rule. A decoder with a memory gets time."""
    sender: State = {}
    receiver: State = {}
    for number in range(1, ROUNDS_TO_FILL + 1):
        update = torch.randn(model.size, generator=torch_generator("density", number))
        local = model.state | model.unflatten(model.flat + update.to(model.flat))
        near, far = (
            Uplink(Context(model, own, number, (number,), client=0), codec.model_copy(deep=True))
            for own in (sender, receiver)
        )
        received, _ = far.unpack(near.pack(local, numpy_generator("density", number)))
        density = int(received.count_nonzero()) / model.size
        if density >= DENSE or not select("decoder/", receiver):
            break
    return density


class StrategySettings(Settings):
    """Federated averaging, with no compression."""

    name: str = "fedavg"
    fraction: PositiveShare = 1.0
    """The share of the clients that is sampled in each round, and at least one."""

    def build(self, **options: Any) -> FedAvgSNN:
        return FedAvgSNN(fraction_train=self.fraction, **options)


@cache
def derive_settings(
    codec: type[Codec], strategy: type[FedAvgSNN] | None = None
) -> type[StrategySettings]:
    """Those of a strategy whose arguments are its codec's fields; or of FedAvg with that codec."""

    class Coded(codec, StrategySettings):  # type: ignore[valid-type, misc]
        __doc__ = (strategy or codec).__doc__

        def build(self, **options: Any) -> FedAvgSNN:
            own = self.model_dump(exclude={"name", "fraction"})
            given = own if strategy else {"codec": codec(name=self.name, **own)}
            return (strategy or FedAvgSNN)(fraction_train=self.fraction, **given, **options)

    return Coded
