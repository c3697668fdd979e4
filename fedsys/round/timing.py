"""Who trains, and when the server steps."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Timing(Protocol):
    def dispatch(self, idle: Iterable[int], rng: np.random.Generator) -> list[int]:
        """The clients that are given a job, in the order of their numbers."""

    def wait(self, delays: Mapping[int, float]) -> float:
        """How long the server waits for clients that take so many modelled seconds."""

    def count_needed(self, asked: int) -> int:
        """The usable replies without which it does not step."""


@dataclass(frozen=True)
class Synchronous:
    """The server waits for all whom it has drawn, up to a deadline."""

    fraction: float = 1.0
    min_sampled: int = 1
    min_replies: int = 1
    quorum: float = 0
    """The share of the clients asked whose replies a round needs, beside `min_replies`."""
    deadline: float = math.inf

    def dispatch(self, idle: Iterable[int], rng: np.random.Generator) -> list[int]:
        """max(F·K, 1) of the K that are there."""
        clients = sorted(idle)
        count = max(round(self.fraction * len(clients)), self.min_sampled)
        return [clients[position] for position in sorted(rng.permutation(len(clients))[:count])]

    def wait(self, delays: Mapping[int, float]) -> float:
        """max min(d_n, d_max)"""
        return min(max(delays.values(), default=0.0), self.deadline)

    def count_needed(self, asked: int) -> int:
        return max(self.min_replies, math.ceil(self.quorum * asked))
