"""The conventional twin of a spiking network: the same layers, with ReLU and one time step."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.spiking.block import EPS, MOMENTUM
from fedsys.spiking.encoders import stretch
from fedsys.spiking.kernels.firing import Pool, apply_pool


class NormReLU(nn.Module):
    """The twin of NormLIF: batch normalisation, with a `shift` only as tdBN has one, then ReLU."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, shift: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if shift else None
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor, pool: Pool = None, *, shortcut: Tensor | None = None) -> Tensor:
        from_batch = self.training and x.numel() > self.weight.numel()
        mean, var = self.running_mean, self.running_var
        x = F.batch_norm(x, mean, var, self.weight, self.bias, from_batch, MOMENTUM, EPS)
        return apply_pool((x if shortcut is None else x + shortcut).relu_(), pool)


class TwinNet(nn.Module):
    """Takes B x C x H x W images in [0, 1], and returns B x classes logits."""

    def __init__(self, layers: Sequence[nn.Module], readout: nn.Linear, stretch: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.readout = readout
        self.stretch = stretch

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.decide(self.semantics(self.activations(images)))

    def activations(self, images: Tensor) -> Tensor:
        x = 2 * (stretch(images) if self.stretch else images) - 1
        return self.layers[:-1](x.contiguous(memory_format=torch.channels_last))

    def semantics(self, activations: Tensor) -> Tensor:
        return self.layers[-1](activations)

    def decide(self, semantics: Tensor) -> Tensor:
        return self.readout(semantics)
