"""The CPU kernels, on torch's channels-last (T·B) x C x H x W tensors."""

import numpy as np
import torch
from torch import Tensor

from fedsys.spiking.kernels import lif as kernels
from fedsys.spiking.kernels import vectors
from fedsys.spiking.kernels.firing import Firing

LANES = vectors.LANES
"""The channels have to be a multiple of this."""
SPREADS = True
"""It spreads a constant input over the steps by itself."""


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel, in each of so many parts of the batch."""
    mean, variance = kernels.moments(_rows(x, groups))
    return torch.from_numpy(mean), torch.from_numpy(variance)


def forward(
    x: Tensor, shortcut: Tensor | None, tables: Tensor, firing: Firing, for_backward: bool
) -> tuple[Tensor, Tensor, None]:
    """The spikes and their sum. It keeps nothing: the way back computes the membranes again."""
    batch = len(x) // firing.input_steps
    side = 2 if firing.pool else 1
    out = _empty(x, firing.steps * batch, x.shape[2] // side, x.shape[3] // side)
    total = kernels.forward(*_inputs(x, shortcut, tables, firing), _rows(out, firing.steps))
    return out, torch.scalar_tensor(total, dtype=torch.float32), None


def backward(
    x: Tensor,
    shortcut: Tensor | None,
    tables: Tensor,
    firing: Firing,
    kept: None,
    grad: Tensor,
    grad_total: Tensor,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The gradients of x and the shortcut at fixed statistics, and the tables Σδ and Σδ·(x - μ)."""
    grad_x = _empty(x, len(x), *x.shape[2:])
    grad_shortcut = None if shortcut is None else _empty(x, len(shortcut), *x.shape[2:])
    sums = kernels.backward(
        *_inputs(x, shortcut, tables, firing),
        _rows(grad, firing.steps),
        np.float32(grad_total.item()),
        _rows(grad_x, firing.input_steps),
        None if grad_shortcut is None else _rows(grad_shortcut, firing.steps),
    )
    return grad_x, grad_shortcut, torch.from_numpy(sums)


def subtract_line(x: Tensor, mean: Tensor, offset: Tensor, tilt: Tensor, grad_x: Tensor) -> None:
    steps = len(offset)
    tables = (table.numpy() for table in (mean, offset, tilt))
    kernels.subtract_line(_rows(x, steps), *tables, _rows(grad_x, steps))


def _inputs(
    x: Tensor, shortcut: Tensor | None, tables: Tensor, firing: Firing
) -> tuple[object, ...]:
    return (
        _rows(x, firing.input_steps),
        None if shortcut is None else _rows(shortcut, firing.steps),
        tables.numpy(),
        *list_constants(firing),
    )


def list_constants(firing: Firing) -> tuple[np.ndarray, bool]:
    """The kernels' `neuron` and `maximum`."""
    return np.array([*firing.neuron, firing.hard_reset], np.float32), firing.pool == "max"


def _rows(x: Tensor, steps: int) -> np.ndarray:
    """The tensor as the kernels' T x (B·H) x W x C."""
    if x.shape[1] % LANES:  # a kernel would write past the end of its arrays
        raise ValueError(f"Expected a multiple of {LANES} channels, got {x.shape[1]}")
    x = x.detach()
    pixels = (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()
    return pixels.transpose(0, 2, 3, 1).reshape(steps, -1, x.shape[3], x.shape[1])


def _empty(like: Tensor, count: int, height: int, width: int) -> Tensor:
    return like.new_empty(count, height, width, like.shape[1]).permute(0, 3, 1, 2)
