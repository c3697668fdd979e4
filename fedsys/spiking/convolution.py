"""Joins the event-driven and Winograd convolutions to autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsys.spiking import events, winograd
from fedsys.spiking.vectors import WIDTH

_G_TWICE = torch.from_numpy(np.kron(winograd.G, winograd.G)).float()  # G·W·Gᵀ, on a flat W


def _pixels(x: Tensor) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _blank(like: Tensor, channels: int) -> Tensor:
    return like.new_empty(len(like), *like.shape[2:], channels).permute(0, 3, 1, 2)


class ConvolveSpikes(torch.autograd.Function):
    """Saves the list of events, and not its input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        # Room for an event at every place. Only the pages that get one are ever touched.
        starts = np.empty(x[:, 0].numel() + 1, np.uint64)
        listed = starts, np.empty(x.numel(), np.int32), np.empty(x.numel(), np.float32)
        events.list_events(_pixels(x), *listed)
        blocks = weight.detach().unflatten(0, (-1, WIDTH)).permute(0, 4, 2, 3, 1).contiguous()
        out = _blank(x, len(weight))
        events.convolve(*listed, blocks.flatten(1, 2).numpy(), _pixels(out))
        ctx.save_for_backward(weight, *map(torch.from_numpy, listed))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        weight, *listed = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        blocks = weight.new_zeros(len(weight) // WIDTH, *weight.shape[1:], WIDTH)
        events.weight_gradient(*(part.numpy() for part in listed), _pixels(grad), blocks.numpy())
        grad_weight = blocks.permute(0, 4, 1, 2, 3).reshape(weight.shape).contiguous()
        return _input_gradient(grad, weight) if ctx.needs_input_grad[0] else None, grad_weight


def _input_gradient(grad: Tensor, weight: Tensor) -> Tensor:
    """The gradient is dense. It is convolved with the weights mirrored, outputs for inputs."""
    outputs, channels = weight.shape[:2]
    if channels % WIDTH:
        return torch.conv_transpose2d(grad, weight, padding=1)
    mirrored = weight.reshape(outputs, -1, WIDTH, 9).permute(1, 3, 0, 2).flatten(2)
    blocks = (_G_TWICE.flip(1) @ mirrored).view(-1, 36, outputs, WIDTH)
    out = _blank(grad, channels)
    winograd.convolve(_pixels(grad), blocks.numpy(), _pixels(out))
    return out
