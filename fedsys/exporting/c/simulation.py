"""The C file's arithmetic in torch, bit for bit. It checks a compiler, or stands in for one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.exporting.c.integers import FRACTION, INT16, IntegerLayer, IntegerNet


def simulate(net: IntegerNet, pixels: Tensor) -> Tensor:
    """From a batch of bytes to B x T x classes: the scores after each step."""
    potentials = [torch.zeros((), dtype=torch.int64) for _ in net.layers]
    scores = []
    for step in range(net.steps):
        signals = [net.encoder.encode(pixels.long(), step)]
        for place, layer in enumerate(net.layers):
            held = potentials[place]
            if layer.shortcut is not None:
                held = _saturate(held + layer.shortcut * signals[-2])
            u = _saturate(held + _compute_currents(layer, signals[-1], step))
            spikes = (u >= layer.thresholds).long()
            v = u - spikes * (u if layer.hard_reset else layer.thresholds)
            potentials[place] = _scale(v, layer.leak)
            signals.append(_pool(spikes) if layer.pools else spikes)
        scores.append(signals[-1].flatten(1) @ net.readout.T)
    return torch.stack(scores, 1).cumsum(1)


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
    return F.max_pool2d(spikes.movedim(-1, 1).float(), 2).movedim(1, -1).long()
