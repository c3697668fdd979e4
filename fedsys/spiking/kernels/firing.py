"""Joins the kernels, on the CPU or in Triton, to autograd.

A table has a value for each channel, in a row for each step or in one for all. It is a tensor on
a GPU, and on the CPU NumPy's array, whose small operations take a fraction of torch's time.
"""

from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

Pool = Literal["avg", "max"] | None
Table = Any


class Firing(NamedTuple):
    """What one call of a block of neurons is to do."""

    neuron: tuple[float, float, float]
    """Its leak, threshold and alpha."""
    hard_reset: bool
    steps: int
    input_steps: int
    """The steps that the input has: all of them, or one if it is constant."""
    pool: Pool
    from_batch: bool
    """The statistics are this batch's, so the gradient goes through them too."""


def apply_pool(spikes: Tensor, pool: Pool) -> Tensor:
    if pool == "max":
        return F.max_pool2d(spikes, 2)
    return F.avg_pool2d(spikes, 2) if pool else spikes


def pad_lanes(x: Tensor, lanes: int) -> Tensor:
    """The pictures with their channels last, and with silent ones added up to whole vectors."""
    missing = -x.shape[1] % lanes
    if not missing and x.is_contiguous(memory_format=torch.channels_last):
        return x
    x = x.movedim(1, -1)
    return (F.pad(x, (0, missing)) if missing else x).contiguous().movedim(-1, 1)


def build_tables(
    kernels: ModuleType, weight: Tensor, bias: Tensor | None, mean: Table, std: Table, steps: int
) -> Table:
    """The mean, gain and shift of each step: the current is gain·(x - mean) + shift."""
    tables = kernels.to_table(weight.new_empty(3, steps, weight.shape[-1]))
    tables[0] = mean
    tables[1] = kernels.to_table(weight) * (1 / std)
    tables[2] = 0 if bias is None else kernels.to_table(bias)
    return tables


class NormaliseAndFire(torch.autograd.Function):
    """The spikes; and their sum, if the kernels take it on their way."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        statistics: tuple[Table, Table],
        firing: Firing,
        kernels: ModuleType,
        records: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """`records` is whether autograd is on outside. Weights need a gradient even if not."""
        tables = build_tables(kernels, weight, bias, *statistics, firing.steps)
        for_backward = records and any(ctx.needs_input_grad)
        spikes, total, kept = kernels.forward(x, shortcut, tables, firing, for_backward)
        ctx.save_for_backward(x, shortcut, kept)
        ctx.others = tables, statistics[1], weight.shape, bias is not None, firing, kernels
        return spikes, total

    @staticmethod
    @once_differentiable
    @np.errstate(all="ignore")  # as silent as torch, if training diverges
    def backward(ctx: Any, grad: Tensor, grad_total: Tensor | None) -> tuple[Tensor | None, ...]:
        x, shortcut, kept = ctx.saved_tensors
        tables, std, shape, has_bias, firing, kernels = ctx.others
        grads = pad_lanes(grad, kernels.LANES), grad_total
        grad_x, grad_shortcut, sums = kernels.backward(x, shortcut, tables, firing, kept, *grads)
        grad_bias, products = sums.sum(1)[:, None] if len(shape) == 1 else sums
        inverse_std = 1 / std
        grad_weight = products * inverse_std  # Σ δ·x̂   (Eq. 11)
        if firing.from_batch:
            # μ and σ depend on x too: ∂L/∂x = gain·(δ - mean(δ) - x̂·mean(δ·x̂))
            mean, gain, _ = tables[:, : len(grad_weight)]
            groups = min(len(gain), firing.input_steps)
            share = gain * (groups * x.shape[1] / x.numel())
            offset = share * grad_bias
            tilt = share * grad_weight * inverse_std
            if groups < len(gain):  # every step's statistics are those of the one input
                mean, offset, tilt = mean[:1], offset.sum(0)[None], tilt.sum(0)[None]
            kernels.subtract_line(x, mean, offset, tilt, grad_x)
        of_weight = kernels.to_tensor(grad_weight.reshape(shape))
        of_bias = kernels.to_tensor(grad_bias.reshape(shape)) if has_bias else None
        return grad_x, grad_shortcut, of_weight, of_bias, *[None] * 4
