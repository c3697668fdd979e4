"""Joins the kernels, on the CPU or in Triton, to autograd."""

from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

Pool = Literal["avg", "max"] | None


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
    """The tensor with its channels last, and with silent ones added up to whole vectors."""
    missing = -x.shape[1] % lanes
    layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
    if not missing and x.is_contiguous(memory_format=layout):
        return x
    x = x.movedim(1, -1)
    return (F.pad(x, (0, missing)) if missing else x).contiguous().movedim(-1, 1)


def build_tables(
    weight: Tensor, bias: Tensor | None, mean: Tensor, inverse_std: Tensor, steps: int
) -> Tensor:
    """The kernels' mean, gain and shift for each step. An argument may have one row for all."""
    shift = torch.zeros_like(mean) if bias is None else bias
    tables = torch.stack(torch.broadcast_tensors(mean, weight * inverse_std, shift))
    return tables.expand(-1, steps, -1).contiguous()


class NormaliseAndFire(torch.autograd.Function):
    """The spikes; and their sum, if the kernels take it on their way."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        mean: Tensor,
        inverse_std: Tensor,
        firing: Firing,
        kernels: ModuleType,
        records: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """`records` is whether autograd was on: in here it is off, and yet weights need gradients."""
        tables = build_tables(weight, bias, mean, inverse_std, firing.steps)
        for_backward = records and any(ctx.needs_input_grad)
        spikes, total, kept = kernels.forward(x, shortcut, tables, firing, for_backward)
        ctx.save_for_backward(x, shortcut, tables, inverse_std, kept)
        ctx.firing = firing
        ctx.kernels = kernels
        ctx.shared = len(weight) == 1
        ctx.has_bias = bias is not None
        return spikes, total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_total: Tensor | None) -> tuple[Tensor | None, ...]:
        x, shortcut, tables, inverse_std, kept = ctx.saved_tensors
        firing = ctx.firing
        kernels = ctx.kernels
        grad = pad_lanes(grad, kernels.LANES)
        grad_x, grad_shortcut, sums = kernels.backward(
            x, shortcut, tables, firing, kept, grad, grad_total
        )
        grad_bias, products = sums.sum(1, keepdim=True) if ctx.shared else sums
        grad_weight = products * inverse_std  # Σ δ·x̂   (Eq. 11)
        if firing.from_batch:
            # μ and σ depend on x too: ∂L/∂x = gain·(δ - mean(δ) - x̂·mean(δ·x̂))
            mean, gain, _ = tables[:, : len(grad_weight)]
            groups = min(len(gain), firing.input_steps)
            share = gain * (groups * x.shape[1] / x.numel())
            offset = share * grad_bias
            tilt = share * grad_weight * inverse_std
            if groups < len(gain):  # every step's statistics are those of the one input
                mean, offset, tilt = mean[:1], offset.sum(0, True), tilt.sum(0, True)
            kernels.subtract_line(x, mean, offset, tilt, grad_x)
        return grad_x, grad_shortcut, grad_weight, grad_bias if ctx.has_bias else None, *[None] * 5
