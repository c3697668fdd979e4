"""What a client sends back, and the two things that the server can make of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from fedsys.parts.state import State

EXAMPLES = "num-examples"
ARRAY_HEADER = 128  # Flower sends each array as a .npy file


def size_of(arrays: Mapping[str, Tensor]) -> int:
    """The bytes that these arrays take in a message."""
    return sum(ARRAY_HEADER + array.nbytes for array in arrays.values())


@dataclass(frozen=True)
class Reply:
    """A client's answer as it travels. Nothing in it has been checked."""

    arrays: State
    metrics: Mapping[str, object]
    bytes: int
    uncompressed: State | None = None
    """Its model, which a simulated client shows to simulated attackers. It is no traffic."""
    problem: str | None = None
    """Why it is of no use, if it failed or could not even be read."""


@dataclass(frozen=True)
class Update:
    """What one client did in one round, decoded and checked."""

    client: int
    examples: int
    """The number of images that it holds."""
    delta: Tensor
    """Its weights less the global ones, flat."""
    statistics: State
    metrics: dict[str, float]
    bytes: int
    extras: State = field(default_factory=dict)
    """What its algorithm sent beside the weights."""
    uncompressed: Tensor | None = None
    """The delta before compression, if attackers were shown it."""
    decoder: State = field(default_factory=dict)
    """What the codec has learnt of this client. The server keeps it if it uses the update."""
    logged: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Rejection:
    """A reply that cannot be used. It has still cost its bytes and its time."""

    client: int
    reason: str
    metrics: dict[str, float]
    bytes: int
