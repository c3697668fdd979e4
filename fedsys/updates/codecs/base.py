"""What every codec has in common."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from fedsys.parts.layout import GlobalModel
from fedsys.parts.state import Part
from fedsys.updates.bits import Reader, Writer


class Codec(Part):
    """A codec turns a flat float32 update into bytes, and back."""

    name: str
    skips_zeros: ClassVar[bool] = True
    """It sends no value that is zero, so frozen weights need no mask."""
    sends_weights: ClassVar[bool] = False
    """It codes the weights themselves, where others code their change."""
    steps_down: ClassVar[bool] = False
    """The server's steps come coded too, so a client has to keep its copy of the model."""

    def keeps_residual(self) -> bool:
        return False

    @abstractmethod
    def encode(self, update: Tensor, model: GlobalModel, rng: np.random.Generator) -> bytes: ...

    @abstractmethod
    def decode(self, payload: bytes, model: GlobalModel) -> Tensor:
        """Raises Rejected, and nothing else, for bytes that are not an update of this model."""


class BitCodec(Codec):
    """A codec that lays out its bits itself."""

    def encode(self, update: Tensor, model: GlobalModel, rng: np.random.Generator) -> bytes:
        writer = Writer()
        self.write(writer, update.detach().float(), model, rng)
        return bytes(writer.data)

    def decode(self, payload: bytes, model: GlobalModel) -> Tensor:
        reader = Reader(payload)
        update = self.read(reader, model)
        reader.finish()
        return update.to(model.flat)

    @abstractmethod
    def write(
        self, writer: Writer, update: Tensor, model: GlobalModel, rng: np.random.Generator
    ) -> None: ...

    @abstractmethod
    def read(self, reader: Reader, model: GlobalModel) -> Tensor: ...


class LossyCodec(BitCodec):
    error_feedback: bool = False
    """Each client adds what it left out to its next update."""

    def keeps_residual(self) -> bool:
        return self.error_feedback
