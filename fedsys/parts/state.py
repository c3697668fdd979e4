"""Named tensors, and how a part keeps its own from one round to the next.

The server has one state, and so has each client. A part's tensors lie in it as OWNER/NAME, so a
checkpoint saves them without knowing the part.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, TypeVar
from zlib import crc32

import torch
from torch import Tensor

from fedsys.errors import RunError
from fedsys.parts.randomness import torch_generator
from fedsys.parts.settings import Settings

State = dict[str, Tensor]
Key = tuple[int | str, ...]


class Part(Settings):
    """Settings that do a job in a round. While they do, they have these three attributes."""

    if TYPE_CHECKING:  # `bound` sets them, so that a subclass may still have fields of these names

        @property
        def state(self) -> State:
            """Its own tensors. What it leaves here, it finds again in its next round."""

        @property
        def round(self) -> int:
            """The number of the round, from 1."""

        @property
        def generator(self) -> torch.Generator:
            """Seeded for this part and round, and on a client for that client."""


P = TypeVar("P", bound=Part)


@contextmanager
def bound(
    part: P, owner: str, state: State, number: int, key: Key, device: torch.device, **lent: object
) -> Iterator[P]:
    """A copy of the part for round `number`, with any more attributes that it is `lent`.

    When the block ends, `state` has its new tensors.
    """
    before = under(f"{owner}/", state)
    own = {name: tensor.to(device, copy=True) for name, tensor in before.items()}
    given = {"state": own, "round": number, "generator": torch_generator(*key, device=device)}
    working = copy(part)
    given = {name: value for name, value in (given | lent).items() if not hasattr(part, name)}
    vars(working).update(given)
    # Whatever else a part notes on itself lasts as long as the part does.
    object.__setattr__(working, "__pydantic_private__", part.__pydantic_private__)

    yield working

    vars(part).update({name: value for name, value in vars(working).items() if name not in given})
    for name in before:
        del state[f"{owner}/{name}"]
    for name, tensor in own.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise RunError(
                f"{type(part).__name__} left a value of type {type(tensor).__name__} in "
                f"self.state[{name!r}], which holds tensors by name. Use torch.tensor(...)."
            )
        state[f"{owner}/{name}"] = tensor.detach().clone()


def under(prefix: str, state: Mapping[str, Tensor]) -> State:
    """The tensors whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}


def prefixed(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {prefix + name: tensor for name, tensor in state.items()}


def snapshot(state: Mapping[str, Tensor], device: torch.device) -> State:
    """Copies on `device`, which later changes to the originals do not reach."""
    return {name: tensor.detach().to(device, copy=True) for name, tensor in state.items()}


def checksum(state: Mapping[str, Tensor], beside: str = "") -> int:
    """A CRC-32 of the tensors' names, types, shapes and values, and of a text `beside` them."""
    total = crc32(beside.encode())
    for name, tensor in sorted(state.items()):
        total = crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = crc32(bytes_of(tensor).numpy(force=True).data, total)
    return total


def bytes_of(tensor: Tensor) -> Tensor:
    """Its bytes in a row. Unlike its values, they equal themselves where it holds NaN."""
    row = tensor.detach().flatten()
    row = row if row.stride() == (1,) else row.clone(memory_format=torch.contiguous_format)
    return row.view(torch.uint8)
