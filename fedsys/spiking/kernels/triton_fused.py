"""The Triton kernels, with the functions that `fused` has for the CPU's."""

from typing import Any

import torch
from torch import Tensor

from fedsys.spiking.kernels import triton_kernels as kernels
from fedsys.spiking.kernels.firing import Firing, Pool

LANES = 1
SPREADS = False
TILE = 32, 64
"""The pixels and channels that one program takes."""
to_table = to_tensor = Tensor.detach


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    parts = _blank_parts(x, groups)
    _launch(kernels.moments, groups, x, parts)
    shift, squares = parts.sum(0, dtype=torch.float64) / _pixels(x, groups)
    first = x.detach()[:: len(x) // groups, :, 0, 0]
    return (first + shift).float().contiguous(), (squares - shift**2).clamp_min(0).float()


def forward(
    x: Tensor, shortcut: Tensor | None, tables: Tensor, firing: Firing, for_backward: bool
) -> tuple[Tensor, None, Tensor | None]:
    """It keeps u - θ for the backward pass, as T steps of membranes fit no registers.

    It leaves the sum of the spikes to torch.
    """
    leak, threshold, _ = map(float, firing.neuron)
    side = 2 if firing.pool else 1
    spikes = x.new_empty(len(x), x.shape[2] // side, x.shape[3] // side, x.shape[1]).movedim(3, 1)
    potentials = torch.empty_like(x) if for_backward else None
    tensors = (shortcut, tables, spikes, potentials)
    _launch(kernels.forward, firing.steps, x, *tensors, leak, threshold, *_options(x, firing))
    return spikes, None, potentials


def backward(
    x: Tensor,
    shortcut: Tensor | None,
    tables: Tensor,
    firing: Firing,
    kept: Tensor,
    grad: Tensor,
    grad_total: None,
) -> tuple[Tensor, Tensor | None, Tensor]:
    grad_x = torch.empty_like(x)
    grad_shortcut = None if shortcut is None else torch.empty_like(x)
    parts = _blank_parts(x, firing.steps)
    tensors = (tables, kept, grad, grad_x, grad_shortcut, parts)
    neuron = map(float, firing.neuron)
    _launch(kernels.backward, firing.steps, x, *tensors, *neuron, *_options(x, firing))
    return grad_x, grad_shortcut, parts.sum(0)


def subtract_line(x: Tensor, mean: Tensor, offset: Tensor, tilt: Tensor, grad_x: Tensor) -> None:
    _launch(kernels.through_statistics, len(offset), x, mean, offset, tilt, grad_x)


def _options(x: Tensor, firing: Firing) -> tuple[bool, Pool, int | None]:
    return firing.hard_reset, firing.pool, x.shape[3] if firing.pool else None


def _launch(kernel: Any, steps: int, x: Tensor, *args: Any) -> None:
    channels = x.shape[1]
    pixels = _pixels(x, steps)
    grid = (-(-pixels // TILE[0]), -(-channels // TILE[1]))
    kernel[grid](x, *args, pixels, steps, channels, *TILE)


def _pixels(x: Tensor, steps: int) -> int:
    return x.numel() // (steps * x.shape[1])


def _blank_parts(x: Tensor, steps: int) -> Tensor:
    tiles = -(-_pixels(x, steps) // TILE[0])
    return x.new_empty(tiles, 2, steps, x.shape[1], dtype=torch.float32)
