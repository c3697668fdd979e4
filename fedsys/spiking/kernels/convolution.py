"""Joins the CPU's convolutions to autograd."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking.kernels import few_channels, spike_lists, winograd
from fedsys.spiking.kernels.spike_lists import BLOCK
from fedsys.spiking.kernels.vectors import LANES

_G_TWICE = torch.from_numpy(np.kron(winograd.G, winograd.G)).float()  # G·W·Gᵀ, on a flat W
_G_MIRRORED = _G_TWICE.flip(1)
_NOTHING = np.empty((0, 0, 0, 0), np.float32)


def choose_kernel(weight: Tensor) -> type[torch.autograd.Function] | None:
    outputs, channels = weight.shape[:2]
    if outputs % LANES:
        return None
    return ConvolveThin if channels < LANES else None if channels % LANES else ConvolveWide


def limit_spikes(weight: Tensor, inputs: int) -> int:
    """The most spikes among so many inputs for which lists are faster than Winograd's tiles.

    It is fewer if half of each block is idle, or if a block's weights overflow the near caches.
    """
    outputs, channels = weight.shape[:2]
    return inputs // (4 if outputs >= BLOCK and channels <= 64 else 8)


class ConvolveWide(torch.autograd.Function):
    """Over lists if the input is few enough spikes, and else over tiles."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        pixels, out = to_pixels(x), blank_like(x, len(weight))
        packed = np.empty((*pixels.shape[:3], x.shape[1] // LANES), np.uint16)
        most = limit_spikes(weight, pixels.size)
        if spike_lists.pack(pixels.ravel(), packed.ravel(), most) <= most:
            spike_lists.convolve(packed, order_by_block(weight), to_pixels(out))
            ctx.save_for_backward(None, weight, torch.from_numpy(packed))
        else:
            u = _transformed(weight.detach(), _G_TWICE)
            winograd.convolve(pixels, u.numpy(), to_pixels(out), _NOTHING, _NOTHING)
            ctx.save_for_backward(x, weight, None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight, packed = ctx.saved_tensors
        for_x, for_weight = ctx.needs_input_grad
        slopes = to_pixels(grad)
        if packed is None:
            return _backward_by_tiles(slopes, weight, for_x, x if for_weight else None)
        # The gradient is dense, so only the weights' own gains from the lists.
        grad_x = _backward_by_tiles(slopes, weight, True, None)[0] if for_x else None
        return grad_x, _backward_by_lists(slopes, packed.numpy()) if for_weight else None


def _backward_by_tiles(
    grad: np.ndarray, weight: Tensor, for_x: bool, x: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """<conv(x, W), grad> = <x, conv(grad, W')>, where W' is mirrored, outputs for inputs.

    So one pass of W' over the gradient gives that of x; and, if x is given, that of W'.
    """
    u = _transformed(weight.transpose(0, 1), _G_MIRRORED)
    grad_x = weight.new_empty(*grad.shape[:3], weight.shape[1]).permute(0, 3, 1, 2)
    out = to_pixels(grad_x) if for_x else _NOTHING
    if x is None:
        winograd.convolve(grad, u.numpy(), out, _NOTHING, _NOTHING)
        return grad_x, None
    grad_u = torch.empty_like(u)
    winograd.convolve(grad, u.numpy(), out, to_pixels(x), grad_u.numpy())
    blocks = (grad_u.flatten(1).T @ _G_MIRRORED).view(-1, len(weight), LANES * 9)
    return grad_x if for_x else None, blocks.transpose(0, 1).reshape(weight.shape)


def _backward_by_lists(grad: np.ndarray, packed: np.ndarray) -> Tensor:
    outputs, channels = grad.shape[3], packed.shape[3] * LANES
    sums = torch.zeros(-(-outputs // BLOCK), 3, channels, 3, BLOCK, dtype=torch.float32)
    spike_lists.add_gradient(packed, grad, sums.numpy())
    return sums.flip(3).permute(0, 4, 2, 1, 3).reshape(-1, channels, 3, 3)[:outputs]


class ConvolveThin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        out = blank_like(x, len(weight))
        few_channels.sweep(to_pixels(x), order_by_row(weight), to_pixels(out), False)
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        sums = weight.new_zeros(3, 3, x.shape[1], len(weight))
        few_channels.sweep(to_pixels(x), sums.flatten(1, 2).numpy(), to_pixels(grad), True)
        grad_x = (
            torch.conv_transpose2d(grad, weight, padding=1) if ctx.needs_input_grad[0] else None
        )
        return grad_x, sums.permute(3, 2, 0, 1).contiguous()


def order_by_row(weight: Tensor) -> np.ndarray:
    """The weights as `few_channels` has them."""
    return weight.detach().permute(2, 3, 1, 0).contiguous().flatten(1, 2).numpy()


def order_by_block(weight: Tensor) -> np.ndarray:
    """The weights as `spike_lists` has them. A spike's rightmost tap meets the leftmost pixel."""
    whole = F.pad(weight.detach().flatten(1), (0, 0, 0, -len(weight) % BLOCK))
    blocks = whole.view(-1, BLOCK, weight.shape[1], 3, 3).permute(0, 3, 2, 4, 1)
    return blocks.contiguous().flip(3).numpy()


def _transformed(weight: Tensor, g: Tensor) -> Tensor:
    """U, in the kernel's order."""
    outputs, channels = weight.shape[:2]
    blocks = weight.reshape(-1, LANES, channels, 9).transpose(1, 2).reshape(-1, 9)
    return (g @ blocks.T).view(36, outputs // LANES, channels, LANES)


def to_pixels(x: Tensor) -> np.ndarray:
    """N x H x W x C. It is x's own memory if that has its channels last."""
    pixels = x.detach().numpy().transpose(0, 2, 3, 1)
    return pixels if pixels.flags.c_contiguous else x.detach().movedim(1, 3).contiguous().numpy()


def blank_like(x: Tensor, channels: int) -> Tensor:
    images, _, height, width = x.shape
    return x.new_empty(images, height, width, channels).permute(0, 3, 1, 2)
