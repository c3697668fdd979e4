"""What a reply has to satisfy before any of it is used."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from fedsys.parts.state import State
from fedsys.updates.bits import Rejected

LARGEST = 3.5e38  # just over any float32
MAX_EXAMPLES = 10**9


def checked_arrays(arrays: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> State:
    """The arrays, if they have the names, shapes and types of `expected`, and sound values."""
    if odd := sorted(set(arrays) ^ set(expected)):
        raise Rejected(f"{odd[0]!r:.60} is {'missing' if odd[0] in expected else 'unexpected'}")
    state = {}
    for name, model in expected.items():
        state[name] = tensor = arrays[name]
        if tensor.shape != model.shape:
            raise Rejected(f"{name} has the shape {tuple(tensor.shape)}, not {tuple(model.shape)}")
        if tensor.dtype != model.dtype:
            raise Rejected(f"{name} has the type {tensor.dtype}, not {model.dtype}")
    # Read all at once, as each look at a value makes the CPU wait for a GPU.
    filled = {name: tensor for name, tensor in state.items() if tensor.numel()}
    extremes = [torch.stack(tensor.aminmax()).double() for tensor in filled.values()]
    for name, (low, high) in zip(filled, extremes and torch.stack(extremes).tolist(), strict=True):
        if not (math.isfinite(low) and math.isfinite(high)):
            raise Rejected(f"{name} holds NaN or infinity")
        if name.endswith("running_var") and low < 0:
            raise Rejected(f"{name} holds a negative variance")
    return state


def is_finite(tensor: Tensor) -> bool:
    # NaN spreads to both extremes, so one pass with no temporary array finds it.
    return not tensor.numel() or all(map(math.isfinite, torch.stack(tensor.aminmax()).tolist()))


def check_finite(name: str, tensor: Tensor) -> None:
    if not is_finite(tensor):
        raise Rejected(f"{name} holds NaN or infinity")


def checked_count(count: object, limit: int) -> int:
    if not isinstance(count, int | float) or not 1 <= count <= limit or count != int(count):
        raise Rejected(f"it claims {count!r:.40} examples, not a whole number from 1 to {limit}")
    return int(count)


def checked_metrics(
    metrics: Mapping[str, object], max_samples: float = LARGEST
) -> dict[str, float]:
    """The metrics that the server reads, of those that the client reports."""
    ranges = {
        "samples": (0, max_samples),
        "fisher_samples": (0, max_samples),
        "trained_share": (0, 1),
        "reach": (0, 1),
        "train_seconds": (0, LARGEST),
        "train_loss": (-LARGEST, LARGEST),
        "loss": (-LARGEST, LARGEST),
    }
    reported = {}
    for name, (low, high) in ranges.items():
        value = metrics.get(name)
        if isinstance(value, int | float) and low <= value <= high:
            reported[name] = value
        elif value is not None:
            raise Rejected(f"its {name} is {value!r:.40}, not a number from {low:g} to {high:g}")
    return reported
