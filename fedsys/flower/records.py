"""Tensors to and from Flower's arrays. What is read here may come from anyone."""

import io
import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.state import State

BF16 = "bfloat16"  # NumPy has no such type, so its bits travel as int16


def to_record(state: Mapping[str, Tensor], known: dict[int, Array] | None = None) -> ArrayRecord:
    """Records that share a dict of `known` arrays serialise a tensor only once."""
    known = {} if known is None else known
    for tensor in state.values():
        if id(tensor) not in known:
            known[id(tensor)] = to_array(tensor)
    return ArrayRecord({name: known[id(tensor)] for name, tensor in state.items()})


def from_record(record: ArrayRecord) -> State:
    return {name: to_tensor(name, array) for name, array in record.items()}


def to_array(tensor: Tensor) -> Array:
    if tensor.dtype != torch.bfloat16:
        return Array(tensor.numpy(force=True))
    bits = Array(tensor.view(torch.int16).numpy(force=True))
    return Array(BF16, bits.shape, bits.stype, bits.data)


def to_tensor(name: str, array: Array) -> Tensor:
    """Unlike `Array.numpy()`, this never sets aside more memory than the bytes that came."""
    data = array.data
    try:
        start = 10 + int.from_bytes(data[8:10], "little")
        shape, fortran_order, dtype = _header(data[:start])
        values = np.frombuffer(data, dtype, offset=start)
        if values.size != math.prod(shape):
            raise ValueError
        tensor = torch.from_numpy(values.reshape(shape, order="F" if fortran_order else "C").copy())
        return tensor.view(torch.bfloat16) if array.dtype == BF16 else tensor
    except Exception:  # NumPy parses a header as Python source, which fails in many ways
        raise Rejected(f"{name!r:.60} is cut short, or is not a NumPy array of numbers") from None


@lru_cache(maxsize=256)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    # Parsing takes longer than copying a small array, and the same few headers come every round.
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)
