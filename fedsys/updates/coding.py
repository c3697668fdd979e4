"""A flat vector through a codec and ACT's mask, as named arrays of bytes, and back."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.parts.state import State, bound
from fedsys.updates.bits import Reader, Rejected, Writer
from fedsys.updates.codecs import Codec, ExactCodec

PAYLOAD = "fedsys-update"
TRAINED = "fedsys-trained"
"""The positions of the weights that were not frozen. With it, the payload holds only those."""


@dataclass(frozen=True)
class Coder:
    """One end of a client's uplink in one round. The codec keeps its tensors in `state`.

    Each `stream` of vectors, such as the updates or an algorithm's extra, has tensors of its own.
    """

    model: GlobalModel
    codec: Codec | None
    state: State
    round: int = 1
    key: int = 0
    """Seeds the codec's generator. Both ends have the same."""

    def encode(
        self, stream: str, values: Tensor, rng: np.random.Generator, trained: Tensor | None
    ) -> State:
        """No value outside the flat mask `trained` is sent."""
        with self._bound("encoder", stream) as codec:
            if trained is None:
                return {PAYLOAD: from_bytes(codec.encode(values, self.model, rng))}
            if codec.skips_zeros:
                return {PAYLOAD: from_bytes(codec.encode(values * trained, self.model, rng))}
            payload = codec.encode(values[trained], self.model.restricted(trained), rng)
        mask = Writer()
        mask.positions(np.flatnonzero(trained.numpy(force=True)))
        return {PAYLOAD: from_bytes(payload), TRAINED: from_bytes(bytes(mask.data))}

    def decode(self, stream: str, arrays: Mapping[str, Tensor], unsent: Tensor | float) -> Tensor:
        """The vector, with `unsent` where the mask has left values out. Raises Rejected."""
        payload = to_bytes(PAYLOAD, arrays[PAYLOAD])
        with self._bound("decoder", stream) as codec:
            if TRAINED not in arrays:
                return codec.decode(payload, self.model)
            trained = self._mask(to_bytes(TRAINED, arrays[TRAINED]))
            if codec.skips_zeros or not trained.any():
                raise Rejected(
                    "it has a mask of trained weights that is empty, or that its codec never has"
                )
            values = torch.zeros_like(self.model.flat) + unsent
            values[trained] = codec.decode(payload, self.model.restricted(trained))
            return values

    def _mask(self, payload: bytes) -> Tensor:
        reader = Reader(payload)
        trained = torch.zeros_like(self.model.flat, dtype=torch.bool)
        trained[reader.positions(self.model.size, at_most=self.model.size)] = True
        reader.finish()
        return trained

    def _bound(self, end: str, stream: str) -> AbstractContextManager[Codec]:
        codec = self.codec or ExactCodec()
        key = (self.key, stream)
        return bound(codec, f"{end}/{stream}", self.state, self.round, key, self.model.flat.device)


def from_bytes(payload: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(payload, np.uint8).copy())


def to_bytes(name: str, payload: Tensor) -> bytes:
    if payload.dtype != torch.uint8 or payload.dim() != 1:
        raise Rejected(f"{name} is not a row of bytes")
    return payload.numpy(force=True).tobytes()
