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
    x = x.movedim(1, -1)
    return (F.pad(x, (0, missing)) if missing else x).contiguous().movedim(-1, 1)


class NormaliseAndFire(torch.autograd.Function):
    """`weight`, `bias`, `mean` and `inverse_std` have a row for each step, or one for all."""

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
    ) -> Tensor:
        tables = mean.new_empty(3, firing.steps, x.shape[1])
        tables[0] = mean
        tables[1] = weight.detach() * inverse_std
        tables[2] = 0 if bias is None else bias.detach()
        spikes, kept = kernels.forward(x, shortcut, tables, firing, any(ctx.needs_input_grad))
        ctx.save_for_backward(x, shortcut, tables, inverse_std, kept)
        ctx.firing = firing
        ctx.kernels = kernels
        ctx.shared = len(weight) == 1
        ctx.has_bias = bias is not None
        return spikes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, shortcut, tables, inverse_std, kept = ctx.saved_tensors
        firing = ctx.firing
        kernels = ctx.kernels
        grad = pad_lanes(grad, kernels.LANES)
        grad_x, grad_shortcut, sums = kernels.backward(x, shortcut, tables, firing, kept, grad)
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
        return grad_x, grad_shortcut, grad_weight, grad_bias if ctx.has_bias else None, *[None] * 4
