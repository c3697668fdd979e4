"""What the server does with the aggregate."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field
from torch import Tensor

from fedsys.parts.state import Part


class ServerOptimizer(Part):
    """It steps the weights alone. Normalisation statistics are averaged beside them."""

    name: str

    @abstractmethod
    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        """What to add to the global `weights`, given the aggregate Δ of the clients' updates."""


class ServerSGD(ServerOptimizer):
    """Adds the aggregate to the model: x ← x + η·Δ."""

    name: Literal["sgd"] = "sgd"
    lr: float = Field(1.0, gt=0, le=1e30)
    """η, the server's learning rate."""

    def step(self, aggregate: Tensor, weights: Tensor) -> Tensor:
        return self.lr * aggregate
