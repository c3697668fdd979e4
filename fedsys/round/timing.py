"""Who trains, and when the server steps."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from fedsys.errors import InputError
from fedsys.parts.context import Part
from fedsys.updates.replies import Update


@dataclass(frozen=True)
class Turnout:
    """How many clients a round is for, and how many it cannot do without."""

    fraction: float = 1.0
    min_sampled: int = 1
    min_replies: int = 1
    quorum: float = 0
    """The share of the clients asked whose replies a round needs, beside `min_replies`."""
    deadline: float = math.inf
    """The modelled seconds after which a reply no longer counts."""

    def count_cohort(self, present: int) -> int:
        """max(F·K, 1) of the K that are there."""
        return min(present, max(round(self.fraction * present), self.min_sampled))

    def count_needed(self, asked: int) -> int:
        return max(self.min_replies, math.ceil(self.quorum * asked))


class Selection(Part):
    """Chooses the clients that get a job.

    For example:

        >>> class InTurn(Selection):
        ...     def choose(self, idle, count, rng):
        ...         return [idle[(self.round * count + i) % len(idle)] for i in range(count)]
        >>> settings = {"selection.name": InTurn, "strategy.fraction": 0.5}  # for fedsys.run
    """

    name: str

    @abstractmethod
    def choose(self, idle: Sequence[int], count: int, rng: np.random.Generator) -> Sequence[int]:
        """Some of the `idle` clients' numbers. The round has room for `count`."""

    def observe(self, updates: list[Update]) -> None:
        """The updates that count in this round, each with its `seconds` and its `metrics`."""


class Uniform(Selection):
    """Every client that is idle has the same chance."""

    name: Literal["uniform"] = "uniform"

    def choose(self, idle: Sequence[int], count: int, rng: np.random.Generator) -> Sequence[int]:
        return [idle[position] for position in rng.permutation(len(idle))[:count]]


class Timing(Part):
    """Says when the server steps. The `cohort` is the `strategy.fraction` of the clients.

    For example:

        >>> class FasterHalf(Timing):
        ...     def count_awaited(self, cohort):
        ...         return max(1, cohort // 2)
        >>> settings = {"timing.name": FasterHalf, "delay.spread": 10}  # for fedsys.run
    """

    name: str
    keeps_late: ClassVar[bool] = False
    """Whether a job that is under way at a step goes on, and counts in a later round."""

    @abstractmethod
    def count_awaited(self, cohort: int) -> int:
        """The updates for which the server waits."""

    def count_places(self, cohort: int) -> int:
        """The clients that have a job at a time. Each keeps its place until its update is used."""
        return cohort

    def is_ready(self, buffer: list[Update], cohort: int) -> bool:
        """Whether to step now. It is asked as each update arrives."""
        return len(buffer) >= self.count_awaited(cohort)

    def limit_wait(self) -> float:
        """The seconds after which the server steps with what it has, once it has enough to."""
        return math.inf

    def weigh(self, staleness: int) -> float:
        """The factor on an update that started from the model of so many rounds ago."""
        return 1.0

    @property
    def waits_for_all(self) -> bool:
        return False

    def check(self, cohort: int, clients: int) -> None:
        if not 1 <= (awaited := self.count_awaited(cohort)) <= self.count_places(cohort):
            raise InputError(
                f"timing.name={self.name} waits for {awaited} updates, and only "
                f"{self.count_places(cohort)} clients train at a time. Wait for fewer, or raise "
                "strategy.fraction."
            )

    def measure_crowding(self, cohort: int, clients: int) -> float:
        """How many times their share of the clients the fastest ones can hold of a buffer."""
        places, awaited = min(self.count_places(cohort), clients), self.count_awaited(cohort)
        if self.keeps_late:  # the slow ones are busy, so the fast are drawn from among fewer
            return clients / (clients - places + awaited)
        return places / awaited


class Synchronous(Timing):
    """Each round has its own clients, and the server waits for them."""

    name: Literal["synchronous"] = "synchronous"
    overdraw: float = Field(1.0, ge=1, le=100)
    """Draw so many times the clients that are waited for. The slowest ones' work is dropped."""

    def count_awaited(self, cohort: int) -> int:
        return cohort

    def count_places(self, cohort: int) -> int:
        return math.ceil(self.overdraw * cohort - 1e-9)

    @property
    def waits_for_all(self) -> bool:
        return self.overdraw == 1 and type(self) is Synchronous

    def check(self, cohort: int, clients: int) -> None:
        if self.overdraw > 1 and cohort >= clients:
            raise InputError(
                "timing.overdraw has no client to draw beside those that are waited for. Lower "
                "strategy.fraction."
            )


class Buffered(Timing):
    """FedBuff (Nguyen et al., arXiv 2106.06639): the server steps whenever its buffer is full."""

    name: Literal["buffered"] = "buffered"
    buffer: PositiveInt | None = None
    """The updates of a step. By default half of the clients that train at once, from 2 to 10."""
    discount: float = Field(0.5, ge=0, le=10)
    """a, by which an update that is τ rounds stale counts 1/(1 + τ)^a."""
    keeps_late: ClassVar[bool] = True

    def count_awaited(self, cohort: int) -> int:
        return self.buffer or min(cohort, max(2, cohort // 2), 10)

    def weigh(self, staleness: int) -> float:
        return float((1 + staleness) ** -self.discount)
