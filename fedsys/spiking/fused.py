"""Joins the CPU kernels to autograd."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking import kernels
from fedsys.spiking.neuron import Neuron
from fedsys.spiking.vectors import NARROW

POOLS = True


def _rows(x: Tensor, steps: int) -> np.ndarray:
    """A channels-last (T·B) x C x H x W tensor, seen as the kernels' T x (B·H) x W x C."""
    rows = x.detach().permute(0, 2, 3, 1).view(steps, -1, x.shape[3], x.shape[1])
    return (rows.view(torch.uint16) if x.dtype == torch.bfloat16 else rows).numpy()


def _filled(x: Tensor) -> Tensor:
    """Channels last, with silent ones added up to whole vectors."""
    x, missing = x.movedim(1, -1), -x.shape[1] % NARROW
    return (F.pad(x, (0, missing)) if missing else x).contiguous().movedim(-1, 1)


def _empty(like: Tensor, height: int, width: int) -> Tensor:
    return like.new_empty(len(like), height, width, like.shape[1]).permute(0, 3, 1, 2)


def moments(x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, each T x C."""
    mean, var = map(torch.from_numpy, kernels.moments(_rows(_filled(x.detach()), steps)))
    return mean[:, : x.shape[1]], var[:, : x.shape[1]]


def normalise_and_fire(
    x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor, *options: Any
) -> Tensor:
    out: Tensor = NormaliseAndFire.apply(*map(_filled, (x, weight, mean, inverse_std)), *options)
    return out if out.shape[1] == x.shape[1] else out[:, : x.shape[1]]


class NormaliseAndFire(torch.autograd.Function):
    """Saves only its input: the backward pass computes the membranes again, in cache."""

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
        steps, side = len(weight), 2 if pool else 1
        gain = weight.detach() * inverse_std
        constants = np.array(neuron, np.float32)
        out = _empty(x, x.shape[2] // side, x.shape[3] // side)
        kernels.forward(_rows(x, steps), mean.numpy(), gain.numpy(), constants, _rows(out, steps))
        ctx.save_for_backward(x, mean, inverse_std, gain)
        ctx.constants, ctx.from_batch = constants, from_batch
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std, gain = ctx.saved_tensors
        steps = len(gain)
        grad_x = _empty(x, *x.shape[2:])
        grad_out = grad_out.contiguous(memory_format=torch.channels_last)
        inputs, into = (_rows(x, steps), mean.numpy()), _rows(grad_x, steps)
        tables = kernels.backward(
            *inputs, gain.numpy(), ctx.constants, _rows(grad_out, steps), into
        )
        sums, products = map(torch.from_numpy, tables)
        grad_weight = products * inverse_std  # Σ δ·x̂   (Eq. 11)
        if ctx.from_batch:
            # μ and σ depend on x too: ∂L/∂x = gain·(δ - mean(δ) - x̂·mean(δ·x̂))
            share = gain * (gain.numel() / x.numel())
            offset, tilt = share * sums, share * grad_weight * inverse_std
            kernels.subtract_line(*inputs, offset.numpy(), tilt.numpy(), into)
        return grad_x, grad_weight, None, None, None, None, None
