"""Joins the CPU's convolutions to autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking.kernels import few_channels, winograd
from fedsys.spiking.kernels.vectors import LANES

_G_TWICE = torch.from_numpy(np.kron(winograd.G, winograd.G)).float()  # G·W·Gᵀ, on a flat W
_G_MIRRORED = _G_TWICE.flip(1)
_NOTHING = np.empty((0, 0, 0, 0), np.float32)


def choose_kernel(weight: Tensor) -> type[torch.autograd.Function] | None:
    outputs, channels = weight.shape[:2]
    if outputs % LANES:
        return None
    return ConvolveThin if channels < LANES else None if channels % LANES else ConvolveTiles


class ConvolveTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        out = _blank(x, len(weight))
        u = _transformed(weight.detach(), _G_TWICE)
        winograd.convolve(_pixels(x), u.numpy(), _pixels(out), _NOTHING, _NOTHING)
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """<conv(x, W), grad> = <x, conv(grad, W')>, where W' is mirrored, outputs for inputs.

        So one pass of W' over the gradient gives that of x, and that of W'.
        """
        x, weight = ctx.saved_tensors
        for_x, for_weight = ctx.needs_input_grad
        u = _transformed(weight.transpose(0, 1), _G_MIRRORED)
        grad_x = _blank(grad, x.shape[1])
        grad_u = torch.empty_like(u)
        wanted = _pixels(grad_x) if for_x else _NOTHING, _pixels(x) if for_weight else _NOTHING
        winograd.convolve(_pixels(grad), u.numpy(), *wanted, grad_u.numpy())
        if not for_weight:
            return grad_x, None
        blocks = (grad_u.flatten(1).T @ _G_MIRRORED).view(-1, len(weight), LANES * 9)
        return grad_x if for_x else None, blocks.transpose(0, 1).reshape(weight.shape)


class ConvolveThin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        out = _blank(x, len(weight))
        by_row = weight.detach().permute(2, 3, 1, 0).contiguous().flatten(1, 2)
        few_channels.sweep(_pixels(x), by_row.numpy(), _pixels(out), False)
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        sums = weight.new_zeros(3, 3, x.shape[1], len(weight))
        few_channels.sweep(_pixels(x), sums.flatten(1, 2).numpy(), _pixels(grad), True)
        grad_x = (
            torch.conv_transpose2d(grad, weight, padding=1) if ctx.needs_input_grad[0] else None
        )
        return grad_x, sums.permute(3, 2, 0, 1).contiguous()


def _transformed(weight: Tensor, g: Tensor) -> Tensor:
    """U, in the kernel's order."""
    outputs, channels = weight.shape[:2]
    blocks = weight.reshape(-1, LANES, channels, 9).transpose(1, 2).reshape(-1, 9)
    return (g @ blocks.T).view(36, outputs // LANES, channels, LANES)


def _pixels(x: Tensor) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _blank(like: Tensor, channels: int) -> Tensor:
    return like.new_empty(len(like), *like.shape[2:], channels).permute(0, 3, 1, 2)
