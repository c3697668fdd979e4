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


class DeviceArray(Array):
    """An array that stays on its GPU, for a message that never leaves this process."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach().clone()
        self.dtype, self.shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
        self.stype = "numpy.ndarray"

    @property
    def data(self) -> bytes:  # type: ignore[override]
        return Array(self.tensor).data

    @property
    def size(self) -> int:
        """len(data), with no copy."""
        header = io.BytesIO()
        fields = {"descr": np.dtype(self.dtype).str, "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(header, fields)
        return header.tell() + self.tensor.nbytes


def to_record(state: Mapping[str, Tensor]) -> ArrayRecord:
    """Whatever is to reach another process has to be on the CPU."""
    return ArrayRecord({name: (Array if t.is_cpu else DeviceArray)(t) for name, t in state.items()})


def device_of(record: ArrayRecord) -> torch.device:
    held = (array.tensor.device for array in record.values() if isinstance(array, DeviceArray))
    return next(held, torch.device("cpu"))


def from_record(record: ArrayRecord) -> State:
    return {name: to_tensor(name, array) for name, array in record.items()}


def to_tensor(name: str, array: Array) -> Tensor:
    """Unlike `Array.numpy()`, this never sets aside more memory than the bytes that came."""
    if isinstance(array, DeviceArray):
        return array.tensor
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
    return sum(a.size if isinstance(a, DeviceArray) else len(a.data) for a in record.values())


def size_of(message: Message) -> int:
    """The bytes of a message's arrays, as encoded."""
    return (
        0 if message.has_error() else sum(map(record_size, message.content.array_records.values()))
    )
