"""A network in plain operations and with no chance in it, as an exporter can follow it."""

from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from fedsys.models.semantic import SemanticNet
from fedsys.parts.randomness import FixedDraws
from fedsys.spiking import NormLIF, SpikeConv2d
from fedsys.spiking.block import EPS
from fedsys.spiking.kernels.firing import Pool, apply_pool


class Deterministic(nn.Module):
    """The network with its encoder's noise fixed, and with no channel between its halves."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.draws = FixedDraws()

    def forward(self, images: Tensor) -> Tensor:
        if isinstance(self.network, SemanticNet):
            return self.network.receive(self.network.transmit(images))
        return self.network(images, self.draws)


class Half(nn.Module):
    """A semantic network's `transmit` or `receive`."""

    def __init__(self, network: nn.Module, method: str) -> None:
        super().__init__()
        self.network = network
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self.network, self.method)(x)


def strip_kernels(network: nn.Module) -> nn.Module:
    """For evaluation only. It is a copy if it had any, as not every network survives copying."""
    if any(isinstance(module, SpikeConv2d | NormLIF) for module in network.modules()):
        network = deepcopy(network)
    for module in network.eval().modules():
        if isinstance(module, SpikeConv2d):
            vars(module)["forward"] = partial(nn.Conv2d.forward, module)
        elif isinstance(module, NormLIF):
            vars(module)["forward"] = partial(_unroll, module)
    return network


def fold_norm(block: NormLIF) -> tuple[Tensor, Tensor]:
    """Its normalisation in evaluation: a value for each channel, and with BNTT for each step."""
    scale = block.weight * (block.running_var + EPS).rsqrt()
    shift = -block.running_mean * scale
    return scale, shift if block.bias is None else shift + block.bias


def _unroll(
    block: NormLIF,
    x: Tensor,
    pool: Pool | bool = None,
    *,
    shortcut: Tensor | None = None,
    constant: bool = False,
) -> Tensor:
    """NormLIF's own torch path would fix the size of the batch, and export its surrogate too."""
    leak, threshold, _ = block.neuron
    per_channel = (-1, 1, block.channels, *[1] * (x.dim() - 2))
    scale, shift = (table.view(per_channel) for table in fold_norm(block))
    currents = x.unflatten(0, (1 if constant else block.steps, -1)) * scale + shift
    if shortcut is not None:
        currents = currents + shortcut.unflatten(0, (block.steps, -1))
    spikes = []
    v = None
    for step in range(block.steps):
        current = currents[step % len(currents)]
        u = current if v is None else leak * v + current
        spikes.append((u >= threshold).float())
        v = u - (u if block.hard_reset else threshold) * spikes[-1]
    return apply_pool(torch.cat(spikes), "avg" if pool is True else pool or None)
