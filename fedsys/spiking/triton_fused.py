"""Joins the Triton kernels to autograd, as `fused` does those for the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking import triton_kernels as kernels
from fedsys.spiking.neuron import Neuron

POOLS = False
ROWS, LANES = 32, 64


def _launch(kernel: Any, steps: int, x: Tensor, *args: Any) -> None:
    """For a channels-last (T·B) x C x H x W tensor."""
    channels, pixels = x.shape[1], _pixels(x, steps)
    grid = (-(-pixels // ROWS), -(-channels // LANES))
    kernel[grid](x, *args, pixels, steps, channels, ROWS, LANES)


def _pixels(x: Tensor, steps: int) -> int:
    return x.numel() // (steps * x.shape[1])


def _blank_parts(x: Tensor, steps: int) -> Tensor:
    return x.new_empty(-(-_pixels(x, steps) // ROWS), 2, steps, x.shape[1], dtype=torch.float32)


def moments(x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, each T x C."""
    parts = _blank_parts(x, steps)
    _launch(kernels.moments, steps, x, parts)
    shift, squares = parts.sum(0, dtype=torch.float64) / _pixels(x, steps)
    first = x.detach()[:: len(x) // steps, :, 0, 0]
    return (first + shift).float().contiguous(), (squares - shift**2).clamp_min(0).float()


class NormaliseAndFire(torch.autograd.Function):
    """Saves its input and the surrogate gradient: T steps of membranes fit no registers."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        mean: Tensor,
        inverse_std: Tensor,
        neuron: Neuron,
        from_batch: bool,
        pool: bool,
    ) -> Tensor:
        gain, spikes = weight.detach() * inverse_std, torch.empty_like(x)
        surrogates = torch.empty_like(x) if x.requires_grad or weight.requires_grad else None
        _launch(kernels.forward, len(gain), x, mean, gain, spikes, surrogates, *map(float, neuron))
        ctx.save_for_backward(x, mean, inverse_std, gain, surrogates)
        ctx.leak, ctx.from_batch = float(neuron.leak), from_batch
        return spikes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std, gain, surrogates = ctx.saved_tensors
        steps, grad_out = len(gain), grad_out.contiguous(memory_format=torch.channels_last)
        grad_x, parts = torch.empty_like(x), _blank_parts(x, steps)
        _launch(
            kernels.backward, steps, x, mean, gain, surrogates, grad_out, grad_x, parts, ctx.leak
        )
        sums, products = parts.sum(0)
        grad_weight = products * inverse_std  # Σ δ·x̂   (Eq. 11)
        if ctx.from_batch:  # ∂L/∂x = gain·(δ - mean(δ) - x̂·mean(δ·x̂))
            share = gain / _pixels(x, steps)
            offset, tilt = share * sums, share * grad_weight * inverse_std
            _launch(kernels.through_statistics, steps, x, mean, offset, tilt, grad_x)
        return grad_x, grad_weight, None, None, None, None, None


normalise_and_fire = NormaliseAndFire.apply
