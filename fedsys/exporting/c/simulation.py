"""The C file's arithmetic in torch, bit for bit. It checks a compiler, or stands in for one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.exporting.c.integers import FRACTION, INT16, IntegerLayer, IntegerNet


def simulate(net: IntegerNet, pixels: Tensor) -> Tensor:
    """From a batch of bytes to B x T x classes: the scores after each step."""
    last = compute_signals(net, pixels)[-1]
    return (last.flatten(2).long() @ net.readout.T).cumsum(0).transpose(0, 1)


def compute_signals(net: IntegerNet, pixels: Tensor) -> list[Tensor]:
    """What the encoder gives, and then each layer, as T x B x H x W x C."""
    signals = [torch.stack([net.encoder.encode(pixels.long(), step) for step in range(net.steps)])]
    for layer in net.layers:
        held = torch.zeros((), dtype=torch.int64)
        outputs = []
        for step, inputs in enumerate(signals[-1]):
            if layer.shortcut is not None:
                held = _saturate(held + layer.shortcut * signals[-2][step])
            u = _saturate(held + _compute_currents(layer, inputs, step))
            spikes = u >= layer.thresholds
            held = _scale(u - spikes * (u if layer.hard_reset else layer.thresholds), layer.leak)
            outputs.append(_pool(spikes) if layer.pools else spikes)
        signals.append(torch.stack(outputs))
    return signals


def _compute_currents(layer: IntegerLayer, inputs: Tensor, step: int) -> Tensor:
    x, weights = (own.double().movedim(-1, 1) for own in (inputs, layer.weights))  # which is exact
    sums = F.conv2d(x, weights, None, layer.stride, 0 if layer.is_dense else 1)
    row = step % len(layer.gains)
    narrowed = _saturate(sums.long().movedim(1, -1) >> layer.shifts[row])
    return _saturate(_scale(narrowed, layer.gains[row]) + layer.biases[row])


def _scale(x: Tensor, factor: Tensor | int) -> Tensor:
    return (x * factor + FRACTION // 2) >> 15


def _saturate(x: Tensor) -> Tensor:
    return x.clamp(-INT16 - 1, INT16)


def _pool(spikes: Tensor) -> Tensor:
    return F.max_pool2d(spikes.movedim(-1, 1).float(), 2).movedim(1, -1).bool()
