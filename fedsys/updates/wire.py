"""Tensors to and from Flower's records. What is read here may come from anyone."""

import io
import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message
from torch import Tensor

from fedsys.updates.bits import Rejected
from fedsys.updates.layout import State

CLIENT_FAILED = 2  # Flower's error code for a client that raised


def to_record(state: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(tensor) for name, tensor in state.items()})


def from_record(record: ArrayRecord) -> State:
    return {name: to_tensor(name, array) for name, array in record.items()}


def to_tensor(name: str, array: Array) -> Tensor:
    """Unlike `Array.numpy()`, this never sets aside more memory than the bytes that came."""
    data = array.data
    try:
        start = 10 + int.from_bytes(data[8:10], "little")
        shape, fortran_order, dtype = _header(data[:start])
        values = np.frombuffer(data, dtype, offset=start)
        if values.size != math.prod(shape):
            raise ValueError
        return torch.from_numpy(values.reshape(shape, order="F" if fortran_order else "C").copy())
    except Exception:  # NumPy parses a header as Python source, which fails in many ways
        raise Rejected(f"{name!r:.60} is cut short, or is not a NumPy array of numbers") from None


@lru_cache(maxsize=256)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    # Parsing takes longer than copying a small array, and the same few headers come every round.
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)


def from_bytes(payload: bytes) -> Tensor:
    return torch.frombuffer(bytearray(payload), dtype=torch.uint8)


def to_bytes(name: str, array: Array) -> bytes:
    payload = to_tensor(name, array)
    if payload.dtype != torch.uint8 or payload.dim() != 1:
        raise Rejected(f"{name} is not a row of bytes")
    return payload.numpy().tobytes()


def record_size(record: ArrayRecord) -> int:
    return sum(len(array.data) for array in record.values())


def size_of(message: Message) -> int:
    """The bytes of a message's arrays, as encoded."""
    return (
        0 if message.has_error() else sum(map(record_size, message.content.array_records.values()))
    )
