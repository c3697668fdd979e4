"""The stages that a flat vector goes through on its way to the server. The last is a codec."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.state import State
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.codec import Codec

PAYLOAD = "fedsys-update"
TRAINED = "fedsys-trained"
"""The positions inside the mask. With it, the payload holds only those."""
Arrays = Mapping[str, Tensor]


class Stage(ABC):
    """It changes what goes `onward`, to the later stages, and what comes back from them."""

    @abstractmethod
    def send(self, values: Tensor, layout: Layout, onward: "Pipeline") -> State: ...

    def receive(self, sent: Arrays, layout: Layout, onward: "Pipeline") -> Tensor:
        """Raises Rejected, and nothing else, whoever has sent the arrays."""
        return onward.receive(sent, layout)


class Pipeline(tuple[Stage, ...]):
    def send(self, values: Tensor, layout: Layout) -> State:
        return self[0].send(values, layout, Pipeline(self[1:]))

    def receive(self, sent: Arrays, layout: Layout) -> Tensor:
        return self[0].receive(sent, layout, Pipeline(self[1:]))


@dataclass
class ErrorFeedback(Stage):
    """What the later stages leave out is added to the next vector:  r ← (u + r) - C(u + r)."""

    memory: State

    def send(self, values: Tensor, layout: Layout, onward: Pipeline) -> State:
        if "residual" in self.memory:
            values = values + self.memory.pop("residual")
        sent = onward.send(values, layout)
        with suppress(Rejected):  # NaN: the server will say so, and it must not linger here
            self.memory["residual"] = values - onward.receive(sent, layout)
        return sent


@dataclass
class Mask(Stage):
    """No value outside the mask is sent. The receiver puts `unsent` in their places."""

    mask: Tensor | None
    by_zeros: bool
    """The codec sends no zeros, so the mask itself need not travel."""
    unsent: Tensor | float = 0.0

    def send(self, values: Tensor, layout: Layout, onward: Pipeline) -> State:
        if self.mask is None:
            return onward.send(values, layout)
        if self.by_zeros:
            return onward.send(values * self.mask, layout)
        positions = Writer()
        positions.positions(np.flatnonzero(self.mask.numpy(force=True)))
        sent = onward.send(values[self.mask], layout.restricted(self.mask))
        return sent | {TRAINED: from_bytes(bytes(positions.data))}

    def receive(self, sent: Arrays, layout: Layout, onward: Pipeline) -> Tensor:
        if TRAINED not in sent:
            return onward.receive(sent, layout)
        reader = Reader(to_bytes(TRAINED, sent[TRAINED]))
        mask = torch.zeros_like(layout.flat, dtype=torch.bool)
        mask[reader.positions(layout.size, at_most=layout.size)] = True
        reader.finish()
        if self.by_zeros or not mask.any():
            raise Rejected(
                "it has a mask of trained weights that is empty, or that its codec never has"
            )
        values = torch.zeros_like(layout.flat) + self.unsent
        values[mask] = onward.receive(sent, layout.restricted(mask))
        return values


@dataclass
class Coding(Stage):
    """For each `stream` of vectors, each end of the codec has a state. Both ends draw alike."""

    codec: Codec
    context: Context
    stream: str
    rng: np.random.Generator | None

    def send(self, values: Tensor, layout: Layout, onward: Pipeline) -> State:
        assert self.rng, "only a receiver has none"
        with self._lend("encoder") as codec:
            return {PAYLOAD: from_bytes(codec.encode(values, layout, self.rng))}

    def receive(self, sent: Arrays, layout: Layout, onward: Pipeline) -> Tensor:
        with self._lend("decoder") as codec:
            return codec.decode(to_bytes(PAYLOAD, sent[PAYLOAD]), layout)

    def _lend(self, end: str) -> AbstractContextManager[Codec]:
        key = (*self.context.key, self.stream)
        return self.context.lend(self.codec, f"{end}/{self.stream}", key=key)


def from_bytes(payload: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(payload, np.uint8).copy())


def to_bytes(name: str, payload: Tensor) -> bytes:
    if payload.dtype != torch.uint8 or payload.dim() != 1:
        raise Rejected(f"{name} is not a row of bytes")
    return payload.numpy(force=True).tobytes()
