"""Joins the CPU kernels to autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking import kernels
from fedsys.spiking.neuron import Neuron

POOLS = True


def _rows(x: Tensor, steps: int) -> np.ndarray:
    """A channels-last (T·B) x C x H x W tensor, seen as the kernels' T x (B·H) x (W·C)."""
    rows = x.detach().permute(0, 2, 3, 1).view(steps, -1, x.shape[3] * x.shape[1])
    return (rows.view(torch.uint16) if x.dtype == torch.bfloat16 else rows).numpy()


def _empty(like: Tensor, height: int, width: int) -> Tensor:
    return like.new_empty(len(like), height, width, like.shape[1]).permute(0, 3, 1, 2)


def moments(x: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, each T x C."""
    mean, var = kernels.moments(_rows(x, steps), x.shape[1])
    return torch.from_numpy(mean), torch.from_numpy(var)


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
        grad_weight = kernels.backward(
            _rows(x, steps),
            mean.numpy(),
            gain.numpy(),
            inverse_std.numpy(),
            ctx.constants,
            ctx.from_batch,
            _rows(grad_out.contiguous(memory_format=torch.channels_last), steps),
            _rows(grad_x, steps),
        )
        return grad_x, torch.from_numpy(grad_weight), None, None, None, None, None
