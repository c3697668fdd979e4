"""A spiking model of your own, on the fused layers. In this folder:

fedsys run quickstart model.name=own_layers:Residual encoder.name=direct model.steps=2
"""

import torch
from torch import Tensor, nn

from fedsys.models import Model, Task
from fedsys.spiking import Encoder, Noise, NormLIF, Readout, SpikeConv2d


class Network(nn.Module):
    """Time is folded into the batch: between the layers, tensors are (T·B) x C x H x W."""

    def __init__(self, task: Task, encoder: Encoder, channels: int, steps: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.steps = steps
        self.first = nn.Conv2d(task.channels, channels, 3, padding=1, bias=False)
        self.first_neurons = NormLIF(channels, steps, reset="hard")
        self.second = SpikeConv2d(channels, channels)
        self.second_neurons = NormLIF(channels, steps, reset="hard")
        self.readout = Readout(channels * (task.side // 4) ** 2, task.classes, steps)

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        x = self.encoder(images, self.steps, Noise(images, self.training, generator))
        x = self.first_neurons(self.first(x), pool="max")
        x = self.second_neurons(self.second(x), pool="max", shortcut=x)
        return self.readout(x.flatten(1))


class Residual(Model):
    kind = "spiking"
    channels: int = 32
    steps: int = 6

    def build(self, task: Task, encoder: Encoder) -> nn.Module:
        return Network(task, encoder, self.channels, self.steps)
