"""A spiking model of your own. In this folder:

fedsys run quickstart model.name=own_model:SpikingMLP model.hidden=256
"""

import torch
from torch import Tensor, nn

from fedsys.models import Model, Task
from fedsys.spiking import BNTTLIF, Encoder, Noise


class Network(nn.Module):
    def __init__(self, task: Task, encoder: Encoder, hidden: int, steps: int) -> None:
        super().__init__()
        self.encoder, self.steps = encoder, steps
        synapses = nn.Linear(task.channels * task.side**2, hidden, bias=False)
        self.layers = nn.Sequential(nn.Flatten(), synapses, BNTTLIF(hidden, steps))
        self.readout = nn.Linear(hidden, task.classes)

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        spikes = self.encoder(images, self.steps, Noise(images, self.training, generator))
        return self.readout(self.layers(spikes).unflatten(0, (self.steps, -1)).mean(0))


class SpikingMLP(Model):
    kind = "spiking"
    hidden: int = 128
    steps: int = 6

    def build(self, task: Task, encoder: Encoder) -> nn.Module:
        return Network(task, encoder, self.hidden, self.steps)
