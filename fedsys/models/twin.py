"""The conventional twin of a spiking network: the same layers, with ReLU and one time step."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.spiking.block import EPS, MOMENTUM
from fedsys.spiking.encoders import stretch
from fedsys.spiking.network import Layer


class NormReLU(nn.Module):
    """The twin of BNTTLIF: batch normalisation with a scale and no shift, then ReLU."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor, pool: bool = False) -> Tensor:
        from_batch = self.training and x.numel() > self.weight.numel()
        mean, var = self.running_mean, self.running_var
        x = F.batch_norm(x, mean, var, self.weight, None, from_batch, MOMENTUM, EPS).relu_()
        return F.avg_pool2d(x, 2) if pool else x


class TwinNet(nn.Module):
    """Takes B x C x H x W images in [0, 1], and returns B x classes logits."""

    def __init__(self, layers: Sequence[Layer], readout: nn.Linear, stretch: bool) -> None:
        super().__init__()
        self.layers, self.readout, self.stretch = nn.Sequential(*layers), readout, stretch

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.decide(self.semantics(self.activations(images)))

    def activations(self, images: Tensor) -> Tensor:
        x = 2 * (stretch(images) if self.stretch else images) - 1
        return self.layers[:-1](x.contiguous(memory_format=torch.channels_last))

    def semantics(self, activations: Tensor) -> Tensor:
        return self.layers[-1](activations)

    def decide(self, semantics: Tensor) -> Tensor:
        return self.readout(semantics)
