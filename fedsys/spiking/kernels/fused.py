"""The CPU kernels, on torch's channels-last (T·B) x C x H x W tensors."""

import numpy as np
import torch
from torch import Tensor

from fedsys.spiking.kernels import lif as kernels
from fedsys.spiking.kernels import vectors
from fedsys.spiking.kernels.firing import Firing
from fedsys.spiking.kernels.vectors import Array

LANES = vectors.LANES
"""The channels have to be a multiple of this."""
SPREADS = True
"""It spreads a constant input over the steps by itself."""
to_tensor = torch.from_numpy


def to_table(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def moments(x: Tensor, groups: int) -> tuple[Array, Array]:
    """The mean and the biased variance of each channel, in each of so many parts of the batch."""
    return kernels.moments(_rows(x, groups))


def forward(
    x: Tensor, shortcut: Tensor | None, tables: Array, firing: Firing, for_backward: bool
) -> tuple[Tensor, Tensor, None]:
    """The spikes and their sum. It keeps nothing: the way back computes the membranes again."""
    rows, channels, height, width = x.shape
    side = 2 if firing.pool else 1
    rows = rows // firing.input_steps * firing.steps
    out = blank(x, rows, channels, height // side, width // side)
    total = kernels.forward(*_inputs(x, shortcut, tables, firing), _rows(out, firing.steps), None)
    return out, to_tensor(np.array(total, np.float32)), None


def backward(
    x: Tensor,
    shortcut: Tensor | None,
    tables: Array,
    firing: Firing,
    kept: None,
    grad: Tensor,
    grad_total: Tensor,
) -> tuple[Tensor, Tensor | None, Array]:
    """The gradients of x and the shortcut at fixed statistics, and the tables Σδ and Σδ·(x - μ)."""
    grad_x = blank(x, *x.shape)
    grad_shortcut = None if shortcut is None else blank(x, *shortcut.shape)
    sums = kernels.backward(
        *_inputs(x, shortcut, tables, firing),
        _rows(grad, firing.steps),
        np.float32(grad_total.item()),
        _rows(grad_x, firing.input_steps),
        None if grad_shortcut is None else _rows(grad_shortcut, firing.steps),
    )
    return grad_x, grad_shortcut, sums


def subtract_line(x: Tensor, mean: Array, offset: Array, tilt: Array, grad_x: Tensor) -> None:
    steps = len(offset)
    kernels.subtract_line(_rows(x, steps), mean, offset, tilt, _rows(grad_x, steps))


def list_constants(firing: Firing) -> tuple[Array, bool]:
    """The kernels' `neuron` and `maximum`."""
    return np.array([*firing.neuron, firing.hard_reset], np.float32), firing.pool == "max"


def blank(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device="cpu", memory_format=torch.channels_last)


def _inputs(
    x: Tensor, shortcut: Tensor | None, tables: Array, firing: Firing
) -> tuple[object, ...]:
    added = None if shortcut is None else _rows(shortcut, firing.steps)
    return _rows(x, firing.input_steps), added, tables, *list_constants(firing)


def _rows(x: Tensor, steps: int) -> Array:
    """The tensor as the kernels' T x (B·H) x W x C."""
    _, channels, _, width = x.shape
    if channels % LANES:  # a kernel would write past the end of its arrays
        raise ValueError(f"Expected a multiple of {LANES} channels, got {channels}")
    pixels = to_table(x.detach().view(torch.uint16) if x.dtype == torch.bfloat16 else x)
    return pixels.transpose(0, 2, 3, 1).reshape(steps, -1, width, channels)
