"""What a client sends back, the checks that it has to pass, and what the server makes of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.context import find_fault
from fedsys.parts.state import State, find_extremes

EXAMPLES = "num-examples"
ARRAY_HEADER = 128  # Flower sends each array as a .npy file
LARGEST = 3.5e38  # just over any float32
MAX_EXAMPLES = 10**9
MAX_LOGGED = 100
LOGGED = "log/"
"""What the names of the metrics begin with that a client's parts have logged."""


def count_bytes(arrays: Mapping[str, Tensor]) -> int:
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
    more_down: int = 0
    """The bytes that it was sent beside its job."""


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
    staleness: int = 0
    """The rounds that have closed since its job was given."""
    seconds: float = 0.0
    """How long that job took, by the run's clock."""


@dataclass(frozen=True)
class Rejection:
    """A reply that cannot be used. It has still cost its bytes and its time."""

    client: int
    reason: str
    metrics: dict[str, float]
    bytes: int


def check_arrays(arrays: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> State:
    """The arrays, if they have the names, shapes and types of `expected`, and sound values."""
    return check_values(check_forms(arrays, expected))


def check_forms(arrays: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> State:
    if odd := sorted(set(arrays) ^ set(expected)):
        raise Rejected(f"{odd[0]!r:.60} is {'missing' if odd[0] in expected else 'unexpected'}")
    state = {}
    for name, model in expected.items():
        state[name] = tensor = arrays[name]
        if tensor.shape != model.shape:
            raise Rejected(f"{name} has the shape {tuple(tensor.shape)}, not {tuple(model.shape)}")
        if tensor.dtype != model.dtype:
            raise Rejected(f"{name} has the type {tensor.dtype}, not {model.dtype}")
    return state


def check_values(state: State) -> State:
    for name, (low, high) in find_extremes(state).items():
        if not (math.isfinite(low) and math.isfinite(high)):
            raise Rejected(f"{name} holds NaN or infinity")
        if name.endswith("running_var") and low < 0:
            raise Rejected(f"{name} holds a negative variance")
    return state


def check_count(count: object, limit: int) -> int:
    if not isinstance(count, int | float) or not 1 <= count <= limit or count != int(count):
        raise Rejected(f"it claims {count!r:.40} examples, not a whole number from 1 to {limit}")
    return int(count)


def check_metrics(metrics: Mapping[str, object], max_samples: float = LARGEST) -> dict[str, float]:
    """The metrics that the server reads, of those that the client reports."""
    ranges = {
        "samples": (0, max_samples),
        "passes": (0, 12 * max_samples),  # three to train on a sample, and more in hooks
        "train_seconds": (0, LARGEST),
        "train_loss": (-LARGEST, LARGEST),
        "epsilon": (0, LARGEST),
    }
    reported = {}
    for name, (low, high) in ranges.items():
        value = metrics.get(name)
        if isinstance(value, int | float) and low <= value <= high:
            reported[name] = value
        elif value is not None:
            raise Rejected(f"its {name} is {value!r:.40}, not a number from {low:g} to {high:g}")
    return reported


def check_logs(metrics: Mapping[str, object]) -> dict[str, float]:
    logged = {}
    for name in (name.removeprefix(LOGGED) for name in metrics if name.startswith(LOGGED)):
        value = metrics[LOGGED + name]
        if not isinstance(value, int | float):
            raise Rejected(f"it logs {value!r:.40}, which is no number")
        if fault := find_fault(name):
            raise Rejected(f"of what it logs, {fault}")
        logged[name] = value
    if len(logged) > MAX_LOGGED:
        raise Rejected(f"it logs over {MAX_LOGGED} metrics")
    return logged
