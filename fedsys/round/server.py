"""The server's choices: one on each axis. They hold nothing that changes in a run."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from attacks.base import Attack
from fedsys.aggregation import Aggregator, Mean
from fedsys.parts.layout import Roles
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State
from fedsys.round.clock import DeviceProfile
from fedsys.round.optimizer import ServerOptimizer
from fedsys.round.types import Limits, Round
from fedsys.training.algorithm import Algorithm, Federation
from fedsys.updates import Update
from fedsys.updates.codecs import Codec
from strategies.budgets import Budget


class Method:
    """What sets a strategy apart on the server. It keeps what it needs in `tensors`."""

    codec: Codec | None = None

    def downloads(self, round: Round, tensors: State) -> dict[int, State]:
        """The global model, in the form in which each client gets it."""
        return dict.fromkeys(round.orders, round.model.state)

    def next_weights(
        self, round: Round, step: Tensor, statistics: State, updates: list[Update], tensors: State
    ) -> Tensor:
        """The next global weights, flat."""
        return round.model.flat + step

    def measure(self, round: Round, updates: list[Update], tensors: State) -> dict[str, float]:
        """Its own metrics, once the round is over."""
        return {}

    def caveats(self) -> Iterator[str]:
        """What a user should be told before round 1."""
        return iter(())


@dataclass(frozen=True)
class Server:
    method: Method
    aggregator: Aggregator
    optimizer: ServerOptimizer
    algorithm: Algorithm
    seed: int
    clients: int
    """The number of all clients."""
    fraction: float
    min_sampled: int
    min_replies: int
    limits: Limits

    quorum: float = 0
    """The share of the clients asked whose replies a round needs, beside `min_replies`."""
    roles: Roles = field(default_factory=dict)
    schedule: Callable[[int], float] = field(default=lambda _: 1.0)
    """The clients' learning rate in a round, as a share of the first round's."""
    budgets: Mapping[int, Budget] = field(default_factory=dict)
    attack: Attack | None = None
    attackers: Collection[int] = ()
    devices: list[DeviceProfile] = field(default_factory=list)
    d_max: float = float("inf")
    keeps_paces: bool = False
    """Whether it remembers how fast each device has been, for ACT's budgets."""

    def sample(self, number: int, available: Iterable[int]) -> list[int]:
        """The clients of round `number`: max(F·K, 1) of the K that are there."""
        clients = sorted(available)
        count = max(round(self.fraction * len(clients)), self.min_sampled)
        order = numpy_generator(self.seed, number, "sample").permutation(len(clients))
        return [clients[position] for position in sorted(order[:count])]

    def replies_needed(self, asked: int) -> int:
        return max(self.min_replies, math.ceil(self.quorum * asked))

    def federation(self, size: int) -> Federation:
        plain_mean = isinstance(self.aggregator, Mean) and self.aggregator.before == "none"
        return Federation(size, self.clients, robust=not plain_mean)
