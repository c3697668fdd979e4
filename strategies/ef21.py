"""Top-κ of what the server does not know yet (EF21; Richtárik et al., arXiv 2106.05203)."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedsys.parts.layout import Layout
from fedsys.parts.settings import PositiveShare
from fedsys.updates.codec import Codec
from strategies.fedavg import FedAvgSNN
from strategies.topk import TopKCodec


class EF21Codec(Codec):
    """Both ends keep an estimate e of the client's update u:  e ← ρ·e + Top-κ(u - ρ·e).

    Only the Top-κ travels, and the server's rule gets the whole of e. It pays when an update is
    much like the one before, as it is with momentum on the clients.
    """

    name: Literal["ef21"] = "ef21"
    kappa: PositiveShare = 0.1
    """κ, the share of the update that is sent."""
    decay: float = Field(0.9, ge=0, lt=1)
    """ρ. It also lets the two ends agree again after a reply has been lost."""

    def encode(self, update: Tensor, model: Layout, rng: np.random.Generator) -> bytes:
        payload = self._top.encode(update - self._expected(update), model, rng)
        if update.isfinite().all():  # else the server will drop it
            self.decode(payload, model)
        return payload

    def decode(self, payload: bytes, model: Layout) -> Tensor:
        news = self._top.decode(payload, model)
        self.state["estimate"] = self._expected(news) + news
        return self.state["estimate"]

    def _expected(self, like: Tensor) -> Tensor:
        return self.decay * self.state.get("estimate", torch.zeros_like(like))

    @property
    def _top(self) -> TopKCodec:
        return TopKCodec(kappa=self.kappa)


class EF21(FedAvgSNN):
    """Clients send the largest `kappa` share of what the server's estimate of their update lacks.

    The other arguments are FedAvgSNN's.

    For example:

        >>> from fedsys.aggregation import Median
        >>> strategy = EF21(kappa=0.1, aggregator=Median())
    """

    def __init__(self, kappa: float = 0.1, decay: float = 0.9, **options: Any) -> None:
        super().__init__(codec=EF21Codec(kappa=kappa, decay=decay), **options)
