"""A layer in evaluation, one image at a time, so that its currents and spikes stay in cache.

The statistics are fixed, so no image waits for another. From layer to layer the spikes go packed,
in a 32nd of the memory. The arithmetic is that of the separate kernels, to the last bit.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedsys.spiking.kernels import convolution, few_channels, fused, lif, spike_lists
from fedsys.spiking.kernels.firing import Firing
from fedsys.spiking.kernels.vectors import LANES, Array, kernel, load, scratch, store


class Packed(NamedTuple):
    bits: Array
    """N x H x W x (C / LANES)"""

    @property
    def shape(self) -> tuple[int, ...]:
        images, height, width, words = self.bits.shape
        return images, words * LANES, height, width


def unpack(x: Tensor | Packed) -> Tensor:
    if isinstance(x, Tensor):
        return x
    spikes = torch.empty(x.shape, dtype=torch.float32, memory_format=torch.channels_last)
    spike_lists.unpack(x.bits.ravel(), convolution.to_pixels(spikes).ravel())
    return spikes


def fits(x: Tensor | Packed, weight: Tensor, firing: Firing) -> bool:
    """Whether `fire` takes this input: a few channels, or few enough spikes."""
    if len(x.shape) != 4 or 0 in x.shape or not convolution.choose_kernel(weight):
        return False
    images, channels, height, width = x.shape
    if channels != weight.shape[1] or images % firing.input_steps:
        return False
    if firing.pool and (height % 2 or width % 2):
        return False
    if isinstance(x, Tensor):
        return channels < LANES and x.dtype == torch.float32
    return convolution.are_few(x.bits.ravel()[:: convolution.SAMPLED], weight)


def fire(
    x: Tensor | Packed, weight: Tensor, tables: Array, firing: Firing, packs: bool
) -> Tensor | Packed:
    """The spikes of the neurons behind a convolution, packed if asked and if they are not means."""
    images, _, height, width = x.shape
    side = 2 if firing.pool else 1
    shape = images // firing.input_steps * firing.steps, height // side, width // side
    packs = packs and firing.pool != "avg"
    out = weight.new_empty(*shape, 0 if packs else len(weight))
    bits = np.empty((*shape, len(weight) // LANES if packs else 0), np.uint16)
    pixels, by_row = np.empty((0,) * 4, np.float32), np.empty((0,) * 3, np.float32)
    packed, by_block = np.empty((0,) * 4, np.uint16), np.empty((0,) * 5, np.float32)
    if isinstance(x, Packed):
        packed, by_block = x.bits, convolution.order_by_block(weight)
    elif convolution.has_patterns(pixels := convolution.to_pixels(x)):
        by_block = convolution.order_by_pattern(weight)
    else:
        by_row = convolution.order_by_row(weight)
    neurons = tables, *fused.list_constants(firing)
    sweep(pixels, by_row, packed, by_block, *neurons, out.numpy(), bits)
    return Packed(bits) if packs else out.permute(0, 3, 1, 2)


@kernel
def sweep(
    x: Array,
    by_row: Array,
    packed: Array,
    by_block: Array,
    tables: Array,
    neuron: Array,
    maximum: bool,
    out: Array,
    bits: Array,
) -> None:
    """From `x` or `packed` to `out` or `bits`, whichever are not empty."""
    images, height, width, _ = x.shape if x.size else packed.shape
    _, steps, outputs = tables.shape
    batch, rows, columns = len(out) // steps, out.shape[1], out.shape[2]
    input_steps, size = images // batch, rows * columns * outputs
    currents = scratch(input_steps * height * width * outputs).reshape(-1, height, width, outputs)
    spikes = scratch(steps * size).reshape(steps, rows, columns, outputs)
    words = size // LANES
    marks = np.empty(steps * words, np.uint16)
    for image in range(batch):
        for t in range(input_steps):
            own = t * batch + image
            if by_row.size:
                few_channels.sweep(x[own : own + 1], by_row, currents[t : t + 1], np.bool_(False))
            elif x.size:
                spike_lists.convolve_signs(x[own : own + 1], by_block, currents[t : t + 1])
            else:
                spike_lists.convolve(packed[own : own + 1], by_block, currents[t : t + 1])
        if bits.size:
            lif.forward(currents, None, tables, neuron, maximum, spikes, marks)
        else:
            lif.forward(currents, None, tables, neuron, maximum, spikes, None)
        for t in range(steps):
            own = t * batch + image
            if bits.size:
                target, source = bits[own].ravel(), marks[t * words :]
                for word in range(words):
                    target[word] = source[word]
            else:
                for place in range(0, size, LANES):
                    store(out, own * size + place, load(spikes, t * size + place))
