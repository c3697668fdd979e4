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
from fedsys.flower.strategy import Adapter, Aggregated
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.parts.state import State, add_prefix, select
from fedsys.round.optimizers import ServerOptimizer, ServerSGD
from fedsys.round.server import Method, Round, Server, ServerState
from fedsys.round.timing import Turnout
from fedsys.system.terminal import log
from fedsys.training.algorithm import Algorithm
from fedsys.training.hooks import Hooks
from fedsys.updates.codec import Codec
from fedsys.updates.replies import MAX_EXAMPLES, check_count
from fedsys.updates.uplink import Uplink
from strategies.downlink import Downlink

ROUNDS_TO_FILL = 20


class FedAvgSNN(FedAvg, Method):
    """w ← w + Σ p_k·(w_k - w), with the normalisation statistics averaged beside it.   (Eq. 3)

    It takes the place of Flower's FedAvg, whose arguments it accepts too, for any torch model.
    Its sampling is seeded, the order of the replies does not matter, and a bad reply is dropped.

    `aggregator` replaces the weighted mean, and `codec` has the clients compress their updates.
    `clients` numbers the nodes, whose ids Flower draws at random: with it, a seed repeats a run.
    `max_examples` is the most that a client may claim to hold. With fewer than `min_replies`
    usable replies, or too few for a robust rule, the model stays as it was. `algorithm` is one or
    a list, for fedsys's own clients.

    For example:

        >>> from fedsys.aggregation import Median
        >>> strategy = FedAvgSNN(aggregator=Median(), fraction_train=0.5, seed=1)
    """

    def __init__(
        self,
        *,
        aggregator: Aggregator | None = None,
        codec: Codec | None = None,
        downlink: Downlink | None = None,
        algorithm: Algorithm | Sequence[Algorithm] = (),
        server_optimizer: ServerOptimizer | None = None,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
        max_examples: int = MAX_EXAMPLES,
        min_replies: int = 1,
        **options: Any,
    ) -> None:
        options.setdefault("min_train_nodes", min_replies)
        super().__init__(**options)
        self.adapter = Adapter(clients)
        self.aggregator = aggregator or Mean()
        self.codec = codec
        self.downlink = downlink.codec if downlink else None
        self.methods: list[Method] = [self, downlink] if downlink else [self]
        self.hooks: dict[str, Hooks] = {}
        """What every client runs after the algorithms."""
        self.algorithms = (algorithm,) if isinstance(algorithm, Algorithm) else algorithm
        self.server_optimizer = server_optimizer or ServerSGD()
        self.seed = seed
        self.max_examples = max_examples
        self.min_replies = min_replies
        self.custom_metrics = options.get("train_metrics_aggr_fn")

    def build_server(self, clients: int, wrappers: Sequence[Method] = ()) -> Server:
        """These settings as the round takes them, for a federation of so many clients."""
        needed = max(self.min_replies, self.aggregator.fewest_replies())
        return Server(
            (*self.methods, *wrappers),
            self.algorithms,
            self.aggregator,
            self.server_optimizer,
            Turnout(self.fraction_train, self.min_train_nodes, needed),
            self.seed,
            clients,
            self.max_examples,
            self.weighted_by_key,
        )

    def check(self, server: Server, model: Layout, volumes: Mapping[int, int]) -> None:
        rule, codec = server.aggregator, self.codec
        cohort = server.turnout.count_cohort(server.clients)
        check_defence(rule, server.timing.count_awaited(cohort))
        if codec and needs_density(rule) and _measure_density(codec, model) < DENSE:
            refuse_sparse(rule, codec.name, "Set strategy.name=ef21 with a kappa of 0.05 or more")

    def open(self, round: Round) -> None:
        for job in round.jobs.values():
            job.codec, job.downlink = self.codec, self.downlink
            job.hooks |= self.hooks

    # The rest is for Flower's own loop.

    def sample(self, server_round: int, grid: Grid) -> list[int]:
        """The nodes of this round."""
        known = self.adapter.clients
        while len(nodes := list(known or grid.get_node_ids())) < self.min_available_nodes:
            log.info("Waiting for nodes: %d of %d", len(nodes), self.min_available_nodes)
            time.sleep(1)
        node_of = {self.adapter.number(node): node for node in nodes}
        return [node_of[c] for c in self.build_server(len(nodes)).draw(server_round, node_of)]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        content = RecordDict({self.configrecord_key: config, self.arrayrecord_key: arrays})
        messages = [Message(content, n, MessageType.TRAIN) for n in self.sample(server_round, grid)]
        server = self.build_server(len(self.adapter.clients or list(grid.get_node_ids())))
        return self.adapter.open(server, server_round, arrays, messages)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        arrays, metrics = self.adapter.close(replies)
        if arrays and self.custom_metrics:
            sound = [self.adapter.answers[u.client].content for u in self.adapter.round.updates]
            metrics.update(self.custom_metrics(sound, self.weighted_by_key))
        return arrays, metrics

    def state_dict(self) -> State:
        """What it carries from one round to the next."""
        state = dict(self.adapter.state.tensors)
        for client, own in self.adapter.state.by_client.items():
            state |= add_prefix(f"client/{client}/", own)
        return {name: tensor.clone() for name, tensor in state.items()}

    def load_state_dict(self, state: State) -> None:
        own = self.adapter.state = ServerState(0, {}, {n: t.clone() for n, t in state.items()})
        for key in select("client/", state):
            client, _, name = key.partition("/")
            own.by_client[int(client)][name] = own.tensors.pop(f"client/{key}")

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
