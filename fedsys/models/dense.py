"""Multilayer perceptrons: for rows, and for pictures and time series with no convolution."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.base import Model
from fedsys.models.convolutional import Architecture, Spiking
from fedsys.parts.randomness import Noise
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.network import Layer, NormReLU
from fedsys.tasks.base import Task

HIDDEN = 256


class SpikingMLP(Spiking):
    """Dense layers with BNTT and LIF, for rows, or for time series of T x channels.

    For example:

        >>> from fedsys.models import Task
        >>> from fedsys.spiking.encoders import Direct
        >>> network = SpikingMLP(steps=4).build(Task(channels=5, side=0, classes=3), Direct())
        >>> network(torch.rand(2, 5)).shape
        torch.Size([2, 3])
    """

    name: Literal["spiking-mlp"] = "spiking-mlp"
    architecture = Architecture(blocks=(), hidden=HIDDEN)
    depth: int = Field(2, ge=1, le=16)
    """The number of hidden layers, each of 256 neurons at a width of 1."""
    standardise: bool = True
    """Scale a row's features, and a regression's targets, by the training data's."""

    def idle(self) -> dict[str, str]:
        return super().idle() | {"pool": "name"}

    def layers(
        self, task: Task, neurons: Callable[[int], nn.Module]
    ) -> tuple[list[nn.Module], nn.Linear]:
        inputs = task.channels * max(task.side, 1) ** 2
        hidden = self._scale(self.architecture.hidden)
        layers: list[nn.Module] = []
        for _ in range(self.depth):
            layers.append(Layer(nn.Linear(inputs, hidden, bias=False), neurons(hidden)))
            inputs = hidden
        return layers, nn.Linear(hidden, task.classes, bias=False)


class DenseNet(nn.Module):
    """Takes B samples of any shape, flattens each, and returns B x classes outputs."""

    def __init__(self, layers: list[nn.Module], readout: nn.Linear, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.readout = readout
        self.dropout = dropout

    def forward(self, samples: Tensor, generator: torch.Generator | None = None) -> Tensor:
        x = self.layers(samples.flatten(1))
        if self.training and self.dropout and len(self.layers):
            kept = Noise(x, True, generator).uniform(x.shape[1]) >= self.dropout
            x = x * kept / (1 - self.dropout)
        return self.readout(x)


class MLP(Model):
    """The twin of spiking-mlp, with ReLU. Pictures and time series are flattened.

    For example:

        >>> from fedsys.models import Task
        >>> network = MLP(depth=1).build(Task(channels=5, side=0, classes=3))
        >>> network(torch.rand(2, 5)).shape
        torch.Size([2, 3])
    """

    name: Literal["mlp"] = "mlp"
    width: float = Field(0.25, gt=0, le=8)
    """A factor on the width of every hidden layer."""
    depth: int = Field(2, ge=0, le=16)
    """The number of hidden layers, each of 256 neurons at a width of 1. With 0 it is linear."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The share of the last hidden layer that each training sample does without."""
    batch_norm: bool = False
    """Normalise each hidden layer, as spiking-mlp does, in place of giving it a bias."""
    standardise: bool = True
    """Scale a row's features, and a regression's targets, by the training data's."""

    def build(self, task: Task, encoder: Encoder | None = None) -> DenseNet:
        if task.targets == "masks":
            raise InputError("mlp gives no answer for each pixel. Choose another model.name.")
        inputs, hidden = math.prod(task.input_shape), max(1, round(HIDDEN * self.width))
        layers: list[nn.Module] = []
        for _ in range(self.depth):
            layers.append(nn.Linear(inputs, hidden, bias=not self.batch_norm))
            layers.append(NormReLU(hidden) if self.batch_norm else nn.ReLU())
            inputs = hidden
        return DenseNet(layers, nn.Linear(inputs, task.classes), self.dropout)
