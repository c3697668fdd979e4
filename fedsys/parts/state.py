"""Named tensors: a model's state dict, a reply's arrays, and all that anyone remembers."""

import math
from collections.abc import Mapping
from hashlib import sha256
from zlib import crc32

import torch
from torch import Tensor

State = dict[str, Tensor]


def select(prefix: str, state: Mapping[str, Tensor]) -> State:
    """The tensors whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}


def add_prefix(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {prefix + name: tensor for name, tensor in state.items()}


def snapshot(state: Mapping[str, Tensor], device: torch.device) -> State:
    """Copies on `device`, which later changes to the originals do not reach."""
    return {name: tensor.detach().to(device, copy=True) for name, tensor in state.items()}


def checksum(state: Mapping[str, Tensor], beside: str = "") -> int:
    """A CRC-32 of the tensors' names, types, shapes and values, and of a text `beside` them."""
    total = crc32(beside.encode())
    for name, tensor in sorted(state.items()):
        total = crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = crc32(view_bytes(tensor).numpy(force=True).data, total)
    return total


def digest(state: Mapping[str, Tensor]) -> str:
    """As `checksum`, but in their order, and such that nobody can find others with the same."""
    total = sha256()
    for name, tensor in state.items():
        total.update(f"{name!a} {tensor.dtype} {list(tensor.shape)}".encode())
        total.update(view_bytes(tensor).numpy(force=True).data)
    return total.hexdigest()


def view_bytes(tensor: Tensor) -> Tensor:
    """Its bytes in a row. Unlike its values, they equal themselves where it holds NaN."""
    row = tensor.detach().flatten()
    row = row if row.stride() == (1,) else row.clone(memory_format=torch.contiguous_format)
    return row.view(torch.uint8)


def same_bytes(first: Tensor, second: Tensor) -> bool:
    # Comparing values is several times quicker, and fails only for NaN.
    second = second.to(first.device)
    return torch.equal(first, second) or torch.equal(view_bytes(first), view_bytes(second))


def is_finite(tensor: Tensor) -> bool:
    # NaN spreads to both extremes, so one pass with no temporary array finds it.
    return not tensor.numel() or all(map(math.isfinite, torch.stack(tensor.aminmax()).tolist()))


def find_extremes(state: Mapping[str, Tensor]) -> dict[str, list[float]]:
    """Each tensor's least and greatest value, read at once, as each look waits for a GPU."""
    names = [name for name, tensor in state.items() if tensor.numel()]
    ends = [end for name in names for end in state[name].aminmax()]
    if len({(end.device, end.dtype) for end in ends}) != 1:
        device = next((end.device for end in ends if not end.is_cpu), "cpu")
        ends = [end.to(device, torch.float64) for end in ends]
    return dict(zip(names, torch.stack(ends).view(-1, 2).tolist(), strict=True)) if ends else {}
