"""Joins the CPU's convolutions to autograd."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking.kernels import few_channels, spike_lists, winograd
from fedsys.spiking.kernels.fused import blank
from fedsys.spiking.kernels.spike_lists import BLOCK, PATTERNS, RUN
from fedsys.spiking.kernels.vectors import LANES

_G_TWICE = torch.from_numpy(np.kron(winograd.G, winograd.G)).float()  # G·W·Gᵀ, on a flat W
_G_MIRRORED = _G_TWICE.flip(1)
_NOTHING = np.empty((0, 0, 0, 0), np.float32)
SAMPLED = 61
"""Spikes are counted in one of so many vectors. It is prime, so as to meet all channels alike."""


def choose_kernel(weight: Tensor) -> type[torch.autograd.Function] | None:
    outputs, channels = weight.shape[:2]
    if outputs % LANES:
        return None
    return ConvolveThin if channels < LANES else None if channels % LANES else ConvolveWide


def are_few(sample: np.ndarray, weight: Tensor) -> bool:
    """Whether lists are faster than Winograd's tiles, by a sample of the packed spikes.

    The limit is lower if half of each block is idle, or if its weights overflow the near caches.
    """
    outputs, channels = weight.shape[:2]
    spikes = np.count_nonzero(np.unpackbits(np.ascontiguousarray(sample).view(np.uint8)))
    return bool(spikes * (4 if outputs >= BLOCK and channels <= 64 else 8) <= sample.size * LANES)


def _pack_if_few(pixels: np.ndarray, weight: Tensor) -> np.ndarray | None:
    values = pixels.ravel()
    packed = np.empty(len(values) // LANES, np.uint16)
    sample = np.empty_like(packed[::SAMPLED])
    few = spike_lists.pack(values, sample, SAMPLED) and are_few(sample, weight)
    if few and spike_lists.pack(values, packed, 1):
        return packed.reshape(*pixels.shape[:3], -1)
    return None


class ConvolveWide(torch.autograd.Function):
    """Over lists if the input is few enough spikes, and else over tiles."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        pixels, out = to_pixels(x), _blank(x, weight.shape[0])
        if (packed := _pack_if_few(pixels, weight)) is not None:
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
    grad_x = blank(weight, len(grad), weight.shape[1], *grad.shape[1:3])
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
    sums = _blank_blocks(outputs, channels)
    spike_lists.add_gradient(packed, grad, sums)
    grad_weight = np.empty((outputs, channels, 3, 3), np.float32)
    for taps, own in _pair_blocks(sums, grad_weight):
        own[:] = taps
    return torch.from_numpy(grad_weight)


def has_patterns(pixels: np.ndarray) -> bool:
    """Whether they are an encoder's spikes. With one channel, a pattern would save nothing."""
    return pixels.shape[3] in (2, 3) and spike_lists.are_signs(pixels.ravel())


class ConvolveThin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        pixels, out = to_pixels(x), _blank(x, weight.shape[0])
        if has_patterns(pixels):
            spike_lists.convolve_signs(pixels, order_by_pattern(weight), to_pixels(out))
        else:
            few_channels.sweep(pixels, order_by_row(weight), to_pixels(out), False)
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        outputs, channels = weight.shape[:2]
        sums = _aligned_zeros(3, 3, channels, outputs)
        few_channels.sweep(to_pixels(x), sums.reshape(3, -1, outputs), to_pixels(grad), True)
        grad_x = (
            torch.conv_transpose2d(grad, weight, padding=1) if ctx.needs_input_grad[0] else None
        )
        return grad_x, torch.from_numpy(sums.transpose(3, 2, 0, 1).copy())


def order_by_row(weight: Tensor) -> np.ndarray:
    """The weights as `few_channels` has them."""
    outputs, channels = weight.shape[:2]
    ordered = _aligned_zeros(3, 3, channels, outputs)
    ordered[:] = weight.numpy(force=True).transpose(2, 3, 1, 0)
    return ordered.reshape(3, -1, outputs)


def order_by_block(weight: Tensor) -> np.ndarray:
    """The weights as `spike_lists` has them."""
    values = weight.numpy(force=True)
    ordered = _blank_blocks(*weight.shape[:2])
    for taps, own in _pair_blocks(ordered, values):
        taps[:] = own
    return ordered


@np.errstate(all="ignore")
def order_by_pattern(weight: Tensor) -> np.ndarray:
    outputs, channels = weight.shape[:2]
    sums = _blank_blocks(outputs, len(PATTERNS))
    runs = order_by_block(weight).reshape(-1, channels, RUN)
    np.matmul(PATTERNS[:, :channels], runs, out=sums.reshape(-1, len(PATTERNS), RUN))
    return sums


def _blank_blocks(outputs: int, channels: int) -> np.ndarray:
    return _aligned_zeros(-(-outputs // BLOCK), 3, channels, 3, BLOCK)


def _pair_blocks(blocks: np.ndarray, weight: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each block and its weights, as like views. A spike's last tap meets the leftmost pixel."""
    for number, block in enumerate(blocks):
        own = weight[number * BLOCK : (number + 1) * BLOCK]
        yield block[..., : len(own)], own[..., ::-1].transpose(2, 1, 3, 0)


def _aligned_zeros(*shape: int) -> np.ndarray:
    """Torch's memory begins at a cache line, so that no vector straddles two. NumPy's may not."""
    zeros = torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
    zeros.fill(0)
    return zeros


def _transformed(weight: Tensor, g: Tensor) -> Tensor:
    """U, in the kernel's order."""
    outputs, channels = weight.shape[:2]
    blocks = weight.reshape(-1, LANES, channels, 9).transpose(1, 2).reshape(-1, 9)
    return (g @ blocks.T).view(36, outputs // LANES, channels, LANES)


def to_pixels(x: Tensor) -> np.ndarray:
    """N x H x W x C. It is x's own memory if that has its channels last."""
    pixels = x.numpy(force=True).transpose(0, 2, 3, 1)
    return pixels if pixels.flags.c_contiguous else x.detach().movedim(1, 3).contiguous().numpy()


def _blank(x: Tensor, channels: int) -> Tensor:
    return blank(x, x.shape[0], channels, *x.shape[2:])
