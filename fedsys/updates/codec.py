"""Codecs: an update as bytes, and back. Each method's own is beside it, in `strategies`."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.context import Part
from fedsys.parts.layout import Layout
from fedsys.parts.state import State
from fedsys.system.hardware import to_device
from fedsys.updates.bits import Reader, Writer


class Codec(Part):
    """A codec turns a flat float32 update into bytes, and back."""

    name: str
    skips_zeros: ClassVar[bool] = True
    """It sends no value that is zero, so frozen weights need no mask."""
    sends_weights: ClassVar[bool] = False
    """It codes the weights themselves, where others code their change."""
    is_linear: ClassVar[bool] = False
    """Its bytes are floats that mean the same for all of a round's clients, and so can be added."""

    def count_values(self, size: int) -> int:
        """The floats that a linear codec sends for so many weights."""
        return size

    @abstractmethod
    def encode(self, update: Tensor, model: Layout, rng: np.random.Generator) -> bytes: ...

    @abstractmethod
    def decode(self, payload: bytes, model: Layout) -> Tensor:
        """Raises Rejected, and nothing else, for bytes that are not an update of this model."""


class BitCodec(Codec):
    """A codec that lays out its bits itself."""

    def encode(self, update: Tensor, model: Layout, rng: np.random.Generator) -> bytes:
        writer = Writer()
        self.write(writer, update.detach().float(), model, rng)
        return bytes(writer.data)

    def decode(self, payload: bytes, model: Layout) -> Tensor:
        reader = Reader(payload)
        update = self.read(reader, model)
        reader.finish()
        return update.to(model.flat)

    @abstractmethod
    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None: ...

    @abstractmethod
    def read(self, reader: Reader, model: Layout) -> Tensor: ...


class LossyCodec(BitCodec):
    error_feedback: bool = False
    """Each client adds what it left out to its next update."""


class ExactCodec(BitCodec):
    """Every value as it is. It carries the part of an uncompressed update that was not frozen."""

    name: Literal["exact"] = "exact"
    skips_zeros: ClassVar[bool] = False

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        writer.floats(update.numpy(force=True))

    def read(self, reader: Reader, model: Layout) -> Tensor:
        return torch.from_numpy(reader.floats(model.size))


class TensorCodec(Codec):
    """A codec that turns an update into a few smaller tensors.

    Each client has a `self.state` for `compress`, and the server has one for each client for
    `decompress`. `self.generator` gives the same draws on both sides.

    For example:

        >>> class Halves(TensorCodec):
        ...     def compress(self, update, layout):
        ...         return {"values": update.half()}
        ...     def decompress(self, sent, layout):
        ...         return sent["values"].float()
        >>> settings = {"strategy.name": Halves}  # for fedsys.run
    """

    @abstractmethod
    def compress(self, update: Tensor, layout: Layout) -> State:
        """The named tensors that a client sends for its flat update."""

    @abstractmethod
    def decompress(self, sent: State, layout: Layout) -> Tensor:
        """The flat update of `layout.size` values that the server makes of them."""

    def encode(self, update: Tensor, model: Layout, rng: np.random.Generator) -> bytes:
        sent = self.compress(update.detach().clone(), model)
        return save({name: tensor.cpu().contiguous().clone() for name, tensor in sent.items()})

    def decode(self, payload: bytes, model: Layout) -> Tensor:
        try:
            update = self.decompress(to_device(load(payload), model.flat.device), model)
            shape = tuple(update.shape)
        except Exception as error:  # the bytes may come from anyone, and the code is the user's
            raise Rejected(f"{self.name} cannot decompress it: {error!r:.200}") from None
        if shape != (model.size,):
            raise Rejected(f"{self.name} decompresses it to {shape}, not to ({model.size},)")
        return update.to(model.flat, copy=True)  # it may be one of the codec's own tensors
