"""3 x 3 convolutions that work only where the input is not zero, as most spikes are.

Images are N x H x W x C, with a padding of one. Output channels go in blocks of WIDTH, and three
vectors of sums stay in registers while a list of events is added to them.
"""

import numpy as np

from fedsys.spiking.vectors import WIDTH, Array, add_scaled, kernel, load, store, zeros

CACHED_PIXELS = 1024  # of one block of gradients: 128 kB, which fits any second-level cache


@kernel
def list_events(x: Array, starts: Array, places: Array, values: Array) -> None:
    """Pixel p's events are starts[p] to starts[p + 1]. A place is column·C + channel."""
    images, height, width, channels = x.shape
    rows, count = x.reshape(images * height, width * channels), np.uint64(0)
    starts[0] = 0
    for r in range(len(rows)):
        row = rows[r]
        for column in range(width):
            for place in range(np.uint64(column * channels), np.uint64((column + 1) * channels)):
                # Written either way: a branch on random spikes would cost more.
                places[count], values[count] = place, row[place]
                count += np.uint64(row[place] != 0)
            starts[r * width + column + 1] = count


@kernel
def convolve(starts: Array, places: Array, values: Array, weights: Array, out: Array) -> None:
    """`weights` is blocks x (3 columns · C) x 3 rows x WIDTH."""
    images, height, width, outputs = out.shape
    channels, line = weights.shape[1] // 3, width * outputs
    for block in range(len(weights)):
        own = weights[block]
        for image in range(images):
            for column in range(width):
                left, right = max(column - 1, 0), min(column + 2, width)
                origin = (column - 1) * channels
                target = image * height * line + column * outputs + block * WIDTH
                # Going down the column, each row's events reach the outputs above, at and below it.
                above, here = zeros(), zeros()
                for row in range(height):
                    first, below = (image * height + row) * width, zeros()
                    for event in range(starts[first + left], starts[first + right]):
                        value, w = values[event], 3 * WIDTH * (places[event] - origin)
                        below = add_scaled(below, value, load(own, w))
                        here = add_scaled(here, value, load(own, w + WIDTH))
                        above = add_scaled(above, value, load(own, w + 2 * WIDTH))
                    if row:
                        store(out, target + (row - 1) * line, above)
                    above, here = here, below
                store(out, target + (height - 1) * line, above)


@kernel
def weight_gradient(starts: Array, places: Array, values: Array, grad: Array, out: Array) -> None:
    """∂L/∂W[o, c, i, j] = Σ x[n, y, x, c]·grad[n, y + 1 - i, x + 1 - j, o], over c's events.

    It is added to `out`, of blocks x C x 3 x 3 x WIDTH.
    """
    images, height, width, outputs = grad.shape
    blocks, channels = out.shape[:2]
    group, line = max(1, CACHED_PIXELS // (height * width)), (width + 2) * WIDTH
    padded = np.zeros((group, height + 2, width + 2, WIDTH), np.float32)
    counts = np.empty(channels, np.uint64)
    corners = np.empty((channels, group * height * width), np.int32)
    factors = np.empty(corners.shape, np.float32)

    for first in range(0, images, group):
        members = min(group, images - first)
        counts[:] = 0
        for image in range(members):
            for row in range(height):
                pixel = ((first + image) * height + row) * width
                for column in range(width):
                    corner = (image * (height + 2) + row) * line + column * WIDTH
                    for event in range(starts[pixel + column], starts[pixel + column + 1]):
                        c = np.uint64(places[event] - column * channels)
                        corners[c, counts[c]], factors[c, counts[c]] = corner, values[event]
                        counts[c] += np.uint64(1)
        for block in range(blocks):
            for image in range(members):
                for row in range(height):
                    source = ((first + image) * height + row) * width * outputs + block * WIDTH
                    target = (image * (height + 2) + row + 1) * line + WIDTH
                    for column in range(width):
                        store(
                            padded, target + column * WIDTH, load(grad, source + column * outputs)
                        )
            for c in range(channels):  # type: ignore[assignment]
                for i in range(3):
                    w = ((block * channels + c) * 3 + i) * 3 * WIDTH
                    left, middle, right = (
                        load(out, w),
                        load(out, w + WIDTH),
                        load(out, w + 2 * WIDTH),
                    )
                    for event in range(counts[c]):
                        value, at = factors[c, event], corners[c, event] + (2 - i) * line
                        right = add_scaled(right, value, load(padded, at))
                        middle = add_scaled(middle, value, load(padded, at + WIDTH))
                        left = add_scaled(left, value, load(padded, at + 2 * WIDTH))
                    store(out, w, left)
                    store(out, w + WIDTH, middle)
                    store(out, w + 2 * WIDTH, right)
