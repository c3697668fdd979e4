"""The base of users' codecs, which deal in tensors and leave the bytes to us."""

from abc import abstractmethod

import numpy as np
from safetensors.torch import load, save
from torch import Tensor

from fedsys.parts.layout import GlobalModel, Layout
from fedsys.parts.state import State
from fedsys.system.hardware import to_device
from fedsys.updates.bits import Rejected
from fedsys.updates.codecs.base import Codec


class TensorCodec(Codec):
    """A codec that turns an update into a few smaller tensors.

    Each client has a `self.state` for `compress`, and the server has one for each client for
    `decompress`. `self.generator` gives the same draws on both sides.
    """

    @abstractmethod
    def compress(self, update: Tensor, layout: Layout) -> State:
        """The named tensors that a client sends for its flat update."""

    @abstractmethod
    def decompress(self, sent: State, layout: Layout) -> Tensor:
        """The flat update of `layout.size` values that the server makes of them."""

    def encode(self, update: Tensor, model: GlobalModel, rng: np.random.Generator) -> bytes:
        sent = self.compress(update.detach().clone(), model)
        return save({name: tensor.cpu().contiguous().clone() for name, tensor in sent.items()})

    def decode(self, payload: bytes, model: GlobalModel) -> Tensor:
        try:
            update = self.decompress(to_device(load(payload), model.flat.device), model)
            shape = tuple(update.shape)
        except Exception as error:  # the bytes may come from anyone, and the code is the user's
            raise Rejected(f"{self.name} cannot decompress it: {error!r:.200}") from None
        if shape != (model.size,):
            raise Rejected(f"{self.name} decompresses it to {shape}, not to ({model.size},)")
        return update.to(model.flat)
