"""A 3 x 3 convolution of spikes, which skips the zeros: each spike adds its weights, and no more.

    y[p + tap] += W[c, tap]   and   ∂L/∂W[c, tap] += ∂L/∂y[p + tap],   for a spike at pixel p of c

Spikes are packed, N x H x W x (C / LANES), with a bit for each. Outputs go in blocks of two
vectors, and weights are blocks x 3 x C x 3 x BLOCK, so that a row of taps is one RUN of floats.
Either way the work is to add up listed runs, in six vectors that fit any processor's registers.
"""

from typing import Any

import numpy as np

from fedsys.spiking.kernels.vectors import (
    LANES,
    Array,
    append_places,
    inlined,
    kernel,
    load,
    mark_nonzero,
    prefetch,
    scratch,
    spread_marks,
    store,
    zeros,
)

BLOCK = 2 * LANES
RUN = 3 * BLOCK
BAND = 300
"""The pixels of a gradient that are in hand at once, so that they stay in the nearest cache."""
AHEAD = 1024
PATTERNS = (np.arange(27)[:, None] // [1, 3, 9] % 3 - 1).astype(np.float32)
Vectors = tuple[Any, ...]


@kernel
def pack(x: Array, packed: Array, stride: int) -> bool:
    """Pack every `stride`th vector of a flat x. It fails at a value that is neither 0 nor 1."""
    for word in range(len(packed)):
        prefetch(x, (word * LANES + AHEAD) * stride)
        values = load(x, word * LANES * stride)
        marks = mark_nonzero(values)
        packed[np.uint64(word)] = marks
        if marks & mark_nonzero(values - 1):
            return False
    return True


@kernel
def unpack(packed: Array, x: Array) -> None:
    for word in range(len(packed)):
        prefetch(x, word * LANES + AHEAD)
        store(x, word * LANES, spread_marks(packed[word]))


@inlined
def _list_spikes(packed: Array, down: int, across: int, entries: Array, starts: Array) -> int:
    """Enter row·down + column·across + channel for each spike of an image, column by column.

    So the spikes of three pixels above one another are neighbours in the list.
    """
    height, width, words = packed.shape
    bits = packed.ravel()
    count = 0
    for column in range(width):
        own = column * (height + 3)
        starts[np.uint64(own)] = count
        for row in range(height):
            starts[np.uint64(own + row + 1)] = count
            for word in range(words):
                marks = bits[np.uint64((row * width + column) * words + word)]
                first = row * down + column * across + word * LANES
                count = append_places(entries, count, marks, first)
        starts[np.uint64(own + height + 1)] = starts[np.uint64(own + height + 2)] = count
    return count


@inlined
def _add_runs(
    sums: Vectors, array: Array, origin: int, stride: int, entries: Array, first: int, end: int
) -> Vectors:
    """To the sums, the run at origin + entry·stride of each of those entries."""
    a, b, c, d, e, f = sums
    for place in range(first, end):
        at = origin + entries[np.uint64(place)] * stride
        a, b = a + load(array, at), b + load(array, at + LANES)
        c, d = c + load(array, at + 2 * LANES), d + load(array, at + 3 * LANES)
        e, f = e + load(array, at + 4 * LANES), f + load(array, at + 5 * LANES)
    return a, b, c, d, e, f


@kernel
def _add_lists(entries: Array, starts: Array, weights: Array, out: Array, image: int) -> None:
    """A column's spikes add to three pixels of a row, and the leftmost of those is then done."""
    _, height, width, outputs = out.shape
    for block in range(len(weights)):
        is_whole = (block + 1) * BLOCK <= outputs
        for row in range(height):
            origin = (3 * block + 1 - row) * weights.shape[2] * RUN
            at = ((image * height + row) * width - 1) * outputs + block * BLOCK
            c = d = e = f = zeros()
            for column in range(width + 1):
                first = end = 0
                if column < width:
                    own = column * (height + 3) + row
                    first, end = starts[np.uint64(own)], starts[np.uint64(own + 3)]
                sums = c, d, e, f, zeros(), zeros()
                a, b, c, d, e, f = _add_runs(sums, weights, origin, RUN, entries, first, end)
                prefetch(out, at + width * outputs)
                prefetch(out, at + width * outputs + LANES)
                if column:
                    store(out, at, a)
                    if is_whole:
                        store(out, at + LANES, b)
                at += outputs


@kernel
def convolve(packed: Array, weights: Array, out: Array) -> None:
    images, height, width, words = packed.shape
    entries = np.empty(height * width * words * LANES + LANES, np.int32)
    starts = np.empty(width * (height + 3), np.int32)
    for image in range(images):
        _list_spikes(packed[image], words * LANES, 0, entries, starts)
        _add_lists(entries, starts, weights, out, image)


@kernel
def are_signs(x: Array) -> bool:
    """Whether a flat x is all -1, 0 and 1."""
    others = 0
    for place in range(len(x)):
        others += (x[place] != 0) & (abs(x[place]) != 1)
    return others == 0


@kernel
def convolve_signs(x: Array, weights: Array, out: Array) -> None:
    """An encoder's pixel of two or three signs is one of 27 PATTERNS, and counts as one spike.

    The weights have a channel for each pattern, which is the sum of its signed weights.
    """
    images, height, width, channels = x.shape
    values = x.ravel()
    entries = np.empty(height * width, np.int32)
    starts = np.empty((width, height + 3), np.int32)
    for column in range(width):
        for row in range(height + 3):
            starts[column, row] = column * height + min(max(row - 1, 0), height)
    for image in range(images):
        for row in range(height):
            for column in range(width):
                at = ((image * height + row) * width + column) * channels
                number = values[np.uint64(at)] + np.float32(3) * values[np.uint64(at + 1)]
                if channels == 3:
                    number += np.float32(9) * values[np.uint64(at + 2)]
                entries[np.uint64(column * height + row)] = 27 * row + 13 + int(number)
        _add_lists(entries, starts.ravel(), weights, out, image)


@inlined
def _pad_band(grad: Array, image: int, top: int, rows: int, block: int, band: Array) -> None:
    """One block of those rows, with a pixel more on every side. The side columns stay zero."""
    _, height, width, outputs = grad.shape
    is_whole = (block + 1) * BLOCK <= outputs
    for line in range(rows + 2):
        row = top + line - 1
        inside = 0 <= row < height
        for column in range(width):
            source = ((image * height + row) * width + column) * outputs + block * BLOCK
            target = (line * (width + 2) + column + 1) * BLOCK
            store(band, target, load(grad, source) if inside else zeros())
            second = load(grad, source + LANES) if inside and is_whole else zeros()
            store(band, target + LANES, second)


@kernel
def add_gradient(packed: Array, grad: Array, sums: Array) -> None:
    """Add the weights' gradient to `sums`, if `grad` is that of the output."""
    images, height, width, words = packed.shape
    channels, outputs, line = words * LANES, grad.shape[3], width + 2
    bands = -(-height // max(1, BAND // line - 2))
    rows = -(-height // bands)
    shift = int(np.ceil(np.log2(channels)))
    entries = np.empty(rows * width * channels + LANES, np.int32)
    starts = np.empty(width * (rows + 3), np.int32)
    room = rows * width + 1
    pixels, ends = np.empty(channels * room, np.int32), np.empty(channels, np.int64)
    band = scratch((rows + 2) * line * BLOCK)
    band[:] = 0
    share = rows * width * outputs // (len(sums) * channels * 3 * LANES) + 1
    for image in range(images):
        for top in range(0, height, rows):
            spikes = packed[image, top : top + rows]
            for channel in range(channels):
                ends[channel] = channel * room
            for place in range(_list_spikes(spikes, line << shift, 1 << shift, entries, starts)):
                own = np.uint64(entries[place] & ((1 << shift) - 1))
                pixels[np.uint64(ends[own])] = entries[place] >> shift
                ends[own] += 1
            ahead = (image * height + top + len(spikes)) * width * outputs
            for block in range(len(sums)):
                _pad_band(grad, image, top, len(spikes), block, band)
                for channel in range(channels):
                    first, end = channel * room, ends[channel]
                    for i in range(3):
                        for _ in range(share):  # the next band, while this one is added up
                            prefetch(grad, ahead)
                            ahead += LANES
                        blank = zeros(), zeros(), zeros(), zeros(), zeros(), zeros()
                        origin = (2 - i) * line * BLOCK
                        run = _add_runs(blank, band, origin, BLOCK, pixels, first, end)
                        at = ((3 * block + i) * channels + channel) * RUN
                        for k in range(6):
                            store(sums, at + k * LANES, load(sums, at + k * LANES) + run[k])
