"""The server's choices, what it remembers, and a round while it is open."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedsys.aggregation import Aggregator, Mean
from fedsys.aggregation.rules import RunningMean
from fedsys.data import Images
from fedsys.models.layers import Freezable
from fedsys.parts.context import Context, Logbook, nullify_infinite
from fedsys.parts.layout import Layout, Roles
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State, snapshot
from fedsys.round.delay import DeviceProfile
from fedsys.round.flights import Flight
from fedsys.round.optimizers import ServerOptimizer
from fedsys.round.timing import Selection, Synchronous, Timing, Turnout, Uniform
from fedsys.training.algorithm import Algorithm, Federation, list_extras
from fedsys.training.hooks import Job
from fedsys.training.settings import Training
from fedsys.updates.replies import EXAMPLES, LARGEST, MAX_EXAMPLES, Rejection, Reply, Update
from fedsys.updates.uplink import Shapes


class Step(NamedTuple):
    change: Tensor
    """What the server's optimiser has made of the updates."""
    weights: Tensor
    """The next global weights, flat."""
    statistics: State


class Method:
    """The moments of the server's round, in order. The classes in `strategies` are methods."""

    needs_rows = False
    """Whether it reads an update's delta after `receive`."""

    def check(self, server: "Server", model: Layout, volumes: Mapping[int, int]) -> None:
        """Before round 1. Raises InputError if it cannot work with clients of these sizes."""

    def open(self, round: "Round") -> None:
        """Change the jobs, before they go out."""

    def receive(self, round: "Round", update: Update) -> None:
        """Look at an update that counts."""

    def complete(self, round: "Round") -> Mapping[int, Reply]:
        """The replies of the clients whose jobs it has withheld, once the others' are in."""
        return {}

    def revise(self, round: "Round", step: Step) -> Step:
        return step

    def close(self, round: "Round") -> None:
        """Add to the metrics, and note what is to be remembered."""


@dataclass(frozen=True)
class Server:
    """One choice on each axis. Those with defaults are known only in a run of our own."""

    methods: Sequence[Method]
    algorithms: Sequence[Algorithm]
    aggregator: Aggregator
    optimizer: ServerOptimizer
    turnout: Turnout
    seed: int
    clients: int
    """The number of all clients."""
    max_examples: int = MAX_EXAMPLES
    examples_key: str = EXAMPLES

    timing: Timing = field(default_factory=Synchronous)
    selection: Selection = field(default_factory=Uniform)
    roles: Roles = field(default_factory=dict)
    training: Training | None = None
    rounds: int = 1
    in_order: bool = False
    """Whether each reply is decoded once, in the order of the clients' numbers."""
    devices: Sequence[DeviceProfile] = ()
    layers: Sequence[Freezable] = ()
    load_network: Callable[[State], nn.Module] | None = None
    validation: Images | None = None
    validate: Callable[[State], float] | None = None
    """Gives a state dict's headline score on those samples."""
    train_trusted: Callable[["ServerState", int], Tensor] | None = None
    """Gives the next round's flat update of a client that holds so many of them."""

    @property
    def keeps_rows(self) -> bool:
        """Otherwise each update joins a running mean as it arrives, and is then dropped."""
        collects = any(type(own).collect is not Algorithm.collect for own in self.algorithms)
        reads = self.aggregator.needs_rows or any(method.needs_rows for method in self.methods)
        return collects or reads or not self.in_order

    @cached_property
    def has_outages(self) -> bool:
        return any(device.offline_seconds for device in self.devices)

    @property
    def is_foreseeable(self) -> bool:
        """Whether `draw` gives each round's clients beforehand."""
        is_uniform = type(self.selection) is Uniform
        return is_uniform and self.timing.waits_for_all and not self.has_outages

    def draw(self, number: int, idle: Iterable[int], count: int | None = None) -> list[int]:
        """So many of them, or a whole cohort, in the order of their numbers."""
        clients = idle if isinstance(idle, range) else sorted(idle)
        count = self.turnout.count_cohort(len(clients)) if count is None else count
        rng = numpy_generator(self.seed, number, "sample")
        return sorted(map(int, self.selection.choose(clients, min(count, len(clients)), rng)))


@dataclass
class ServerState:
    """All that the server carries from one round to the next. Each round changes it in place."""

    round: int
    """The rounds that are done."""
    model: State
    tensors: State = field(default_factory=dict)
    """Whatever the methods and the other parts remember."""
    by_client: MutableMapping[int, State] = field(default_factory=lambda: defaultdict(dict))
    """What they remember of each client. Look one up only if it takes part, as that may read it."""
    empty_rounds: int = 0
    """The rounds in a row, up to this one, that had too few usable replies."""
    flights: dict[int, Flight] = field(default_factory=dict)
    """The simulated clients' replies that are still on their way."""
    underway: dict[int, "Round"] = field(default_factory=dict)
    """For each real device that is still at work, the round of its job. A resume forgets them."""


@dataclass
class Round:
    server: Server
    state: ServerState
    number: int
    model: Layout
    """The one that it starts from."""
    volumes: Mapping[int, int]
    """The number of samples of each client that the server knows."""
    idle: Collection[int] = ()
    """The clients that could have been drawn."""
    cohort: int = 0
    """The number of clients that it is for."""
    jobs: dict[int, Job] = field(default_factory=dict)
    """For each client that was drawn, in the order of their numbers."""
    deltas: Tensor = field(default_factory=lambda: torch.empty(0))
    """A row for each of them. Updates are decoded into it, so that none is held twice."""
    means: dict[str, RunningMean] = field(default_factory=lambda: defaultdict(RunningMean))
    """In their place, if the server keeps no rows: of the deltas, and of each statistic by name."""
    tallies: State = field(default_factory=dict)
    """What methods add up as they receive updates."""
    withheld: set[int] = field(default_factory=set)
    """The clients that are sent nothing, as a method answers for them."""
    arrivals: dict[int, Update | Rejection] = field(default_factory=dict)
    ended: list[Flight] = field(default_factory=list)
    """The jobs that are over, whichever round has given them."""
    waited: float = 0.0
    """The seconds until the last of them that the server waited for."""
    is_ready: bool = False
    """Whether the timing has said so before all of them were over."""
    updates: list[Update] = field(default_factory=list)
    """The arrivals that count, once the round closes."""
    more_down: int = 0
    """The bytes that clients were sent beside their jobs."""
    metrics: dict[str, Any] = field(default_factory=dict)
    logbook: Logbook = field(default_factory=Logbook)
    of_clients: Logbook = field(default_factory=Logbook)
    train_trusted: Callable[[int], Tensor] | None = None
    """It trains once, however many forks ask."""
    began: float = field(default_factory=time.monotonic)

    @property
    def sent(self) -> list[Job]:
        return [job for client, job in self.jobs.items() if client not in self.withheld]

    @property
    def due(self) -> list[int]:
        """The clients whose jobs end in this round."""
        ended = sorted(flight.client for flight in self.ended)
        return ended if self.server.timing.keeps_late else list(self.jobs)

    @cached_property
    def rows(self) -> dict[int, int]:
        """Each client's row of `deltas`."""
        return {client: row for row, client in enumerate(self.jobs)}

    @cached_property
    def extras(self) -> Shapes:
        return list_extras(self.server.algorithms, self.model.size)

    @cached_property
    def limits(self) -> tuple[int, float]:
        """The most samples that a client may claim to hold, and to have trained on."""
        training = self.server.training
        if not (training and self.volumes):
            return self.server.max_examples, LARGEST
        volumes = set(self.volumes.values())
        return max(volumes), max(*volumes, *map(training.samples, volumes))

    @cached_property
    def federation(self) -> Federation:
        rule = self.server.aggregator
        plain_mean = isinstance(rule, Mean) and rule.before == "none"
        return Federation(self.model.size, self.server.clients, robust=not plain_mean)

    @cached_property
    def context(self) -> Context:
        """What the server's parts are lent."""
        server, training = self.server, self.server.training
        return Context(
            self.model,
            self.state.tensors,
            self.number,
            key=(server.seed, self.number),
            logbook=self.logbook,
            by_client=self.state.by_client,
            schedule=training.rate(self.number, server.rounds) / training.lr if training else 1.0,
            load_network=server.load_network,
            held_out=server.validation,
            train_trusted=self.train_trusted,
        )

    def report(self) -> dict[str, Any]:
        """Its metrics, with those that parts have logged. Both sides may have used one name."""
        own, theirs = self.logbook.means(), self.of_clients.means()
        own |= {f"{name}/clients" if name in own else name: mean for name, mean in theirs.items()}
        return nullify_infinite(own) | self.metrics

    def fork(self, *changing: str) -> "Round":
        """A copy to try things out in. It may change the tensors whose names begin as given."""
        tensors = self.state.tensors.items()
        copies = {name: t.clone() if name.startswith(changing) else t for name, t in tensors}
        state = replace(self.state, tensors=copies, by_client=_Copies(self))
        return replace(self, state=state, arrivals={}, tallies={}, metrics={}, logbook=Logbook())


class _Copies(dict[int, State]):
    def __init__(self, round: Round) -> None:
        self.round = round

    def __missing__(self, client: int) -> State:
        original = self.round.state.by_client[client]
        return self.setdefault(client, snapshot(original, self.round.model.flat.device))
