"""Networks as people write them, with nothing in them that is for fedsys."""

import random
from typing import Optional

import numpy as np
import torch
from torch import nn

from fedsys.models import Model


class Viewing(nn.Module):
    def __init__(self, inputs, middle):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 32), middle, nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x):
        return self.layers(x.view(len(x), -1))


class Jitter(nn.Module):
    def forward(self, x):
        return x * random.uniform(0.9, 1) * np.random.uniform(0.9, 1) + 0.01 * torch.randn_like(x)


class SnnTorch(nn.Module):
    def __init__(self, inputs):
        import snntorch

        super().__init__()
        self.net = nn.Sequential(
            nn.Flatten(),
            nn.Linear(inputs, 32),
            snntorch.Leaky(0.9, init_hidden=True),
            nn.Linear(32, 10),
            snntorch.Leaky(0.9, init_hidden=True, output=True),
        )

    def forward(self, x, steps=5):
        from snntorch import spikegen, utils

        utils.reset(self.net)
        spikes, potentials = zip(*map(self.net, spikegen.rate(x, steps)), strict=True)
        return torch.stack(spikes), torch.stack(potentials)


class Jelly(nn.Module):
    def __init__(self, inputs):
        from spikingjelly.activation_based import functional, layer, neuron

        super().__init__()
        self.net = nn.Sequential(
            layer.Flatten(),
            layer.Linear(inputs, 32),
            layer.SeqToANNContainer(nn.BatchNorm1d(32)),
            neuron.IFNode(),
            layer.Dropout(0.2),
            layer.Linear(32, 10),
        )
        functional.set_step_mode(self.net, "m")

    def forward(self, x):
        return self.net(x.expand(3, *x.shape)).mean(0)


class Scaled(nn.Module):
    """It has our form, but for a second answer on request. Its first weight is a float64."""

    def __init__(self, inputs):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
        self.dense = nn.Linear(inputs, 10)

    def forward(self, x, generator: torch.Generator | None = None, features: bool = False):
        logits = self.dense(input=x.flatten(1)) * self.scale
        return (logits, x) if features else logits


class Scripted(nn.Sequential):
    def forward(self, x, generator: Optional[torch.Generator] = None):  # noqa: UP045
        return self[0](x.flatten(1))


def tied(inputs):
    first, second = nn.Linear(32, 32), nn.Linear(32, 32)
    second.weight = first.weight
    return Viewing(inputs, nn.Sequential(first, second))


NETWORKS = {
    "dropout": lambda n: Viewing(n, nn.Dropout(0.2)),
    "other generators": lambda n: Viewing(n, Jitter()),
    "norm": lambda n: Viewing(n, nn.BatchNorm1d(32)),
    "untracked norm": lambda n: Viewing(n, nn.BatchNorm1d(32, track_running_stats=False)),
    "bf16": lambda n: Viewing(n, nn.BatchNorm1d(32)).bfloat16(),
    "fp16": lambda n: Viewing(n, nn.Identity()).half(),
    "fp64": lambda n: Viewing(n, nn.Identity()).double(),
    "lazy": lambda n: nn.Sequential(nn.Flatten(), nn.LazyLinear(10)),
    "tied": tied,
    "scaled": Scaled,
    "scripted": lambda n: torch.jit.script(Scripted(nn.Linear(n, 10))),
    "snntorch": SnnTorch,
    "spikingjelly": Jelly,
    "no logits": lambda n: nn.Conv2d(1, 10, 3),
}


class Ordinary(Model):
    network: str

    def build(self, task, encoder=None):
        return NETWORKS[self.network](task.channels * task.side**2)
