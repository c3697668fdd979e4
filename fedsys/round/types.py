"""The server's state between rounds, and a round while it is open."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from fedsys.parts.state import P, State, bound
from fedsys.training.orders import Orders
from fedsys.updates import GlobalModel, checks
from fedsys.updates.replies import EXAMPLES


@dataclass(frozen=True)
class ServerState:
    """All that the server carries from one round to the next."""

    round: int
    """The rounds that are done."""
    model: State
    tensors: State = field(default_factory=dict)
    """Whatever the strategy and the other parts remember."""
    empty_rounds: int = 0
    """The rounds in a row, up to this one, that had too few usable replies."""


class Limits(NamedTuple):
    """The most that a client may claim."""

    examples: int = checks.MAX_EXAMPLES
    samples: float = checks.LARGEST
    examples_key: str = EXAMPLES


@dataclass(frozen=True)
class Round:
    number: int
    seed: int
    model: GlobalModel
    tensors: State
    """The server's tensors, as the round's opening has left them."""
    orders: dict[int, Orders]
    """For each sampled client, in the order of their numbers."""
    deltas: Tensor
    """A row for each of them. Updates are decoded into it, so that none is held twice."""
    colluders: tuple[int, ...] = ()
    """The sampled clients whose replies are forged. They are sent nothing."""
    limits: Limits = field(default_factory=Limits)
    downloads: dict[int, State] = field(default_factory=dict)
    """The model as each client gets it, with the algorithm's extras."""

    @property
    def trainees(self) -> list[int]:
        return [client for client in self.orders if client not in self.colluders]

    @cached_property
    def rows(self) -> dict[int, int]:
        """Each client's row of `deltas`."""
        return {client: row for row, client in enumerate(self.orders)}

    def using(
        self, part: P, owner: str, tensors: State, **lent: object
    ) -> AbstractContextManager[P]:
        """The server's part for this round, with its own of the `tensors`, which it may change."""
        key = (self.seed, self.number, owner)
        return bound(part, owner, tensors, self.number, key, self.model.flat.device, **lent)
