"""A fully connected spiking network, for time series."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field
from torch import nn

from fedsys.models.convolutional import Architecture, Spiking
from fedsys.spiking.network import Layer
from fedsys.tasks.base import Task


class SpikingMLP(Spiking):
    """Dense layers with BNTT and LIF, for time series of T x channels."""

    name: Literal["spiking-mlp"] = "spiking-mlp"
    architecture = Architecture(blocks=(), hidden=256)
    depth: int = Field(2, ge=1, le=16)
    """The number of hidden layers, each of 256 neurons at a width of 1."""

    def idle(self) -> dict[str, str]:
        return {"pool": "name"}

    def layers(
        self, task: Task, neurons: Callable[[int], nn.Module]
    ) -> tuple[list[nn.Module], nn.Linear]:
        inputs = task.channels * max(task.side, 1) ** 2
        hidden = self._scaled(self.architecture.hidden)
        layers: list[nn.Module] = []
        for _ in range(self.depth):
            layers.append(Layer(nn.Linear(inputs, hidden, bias=False), neurons(hidden)))
            inputs = hidden
        return layers, nn.Linear(hidden, task.classes, bias=False)
