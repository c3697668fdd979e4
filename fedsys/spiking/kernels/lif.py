"""Normalise, leak, fire, reset and pool in one pass over memory, and the way back.

Activations are T x rows x W x C, where a row is one line of one image, and C is a multiple of
LANES. A row goes through all T steps while its membranes stay in cache. Tables are T x C.
An input that is the same at every step has one step in place of T.
"""

import numpy as np

from fedsys.spiking.kernels.vectors import (
    LANES,
    Array,
    add_lanes,
    inlined,
    kernel,
    load,
    magnitude,
    mark_nonzero,
    prefetch,
    scratch,
    store,
    where_reached,
    zeros,
)

AHEAD = 1024
"""How many values ahead a pass in memory's own order prefetches."""
MEAN, GAIN, SHIFT = range(3)
"""The tables that normalise: the current is gain·(x - mean) + shift."""


@kernel
def moments(x: Array) -> tuple[Array, Array]:
    """μ_t and σ_t², as tables.

    A row is summed about its channel's first value, so E[x²] - μ² does not cancel, and the rows
    are added up in float64.
    """
    steps, rows, width, channels = x.shape
    origin = np.empty((steps, channels), np.float32)
    of_row = np.empty((2, channels), np.float32)
    sums, squares = np.zeros((steps, channels)), np.zeros((steps, channels))
    for t in range(steps):
        for c in range(0, channels, LANES):
            store(origin, t * channels + c, load(x, _at(x, t, 0, 0) + c))
        for r in range(rows):
            for c in range(0, channels, LANES):
                first = load(origin, t * channels + c)
                total = zeros()
                square = zeros()
                for w in range(width):
                    prefetch(x, _at(x, t, r + 2, w) + c)
                    value = load(x, _at(x, t, r, w) + c) - first
                    total, square = total + value, square + value * value
                store(of_row, c, total)
                store(of_row, channels + c, square)
            for c in range(channels):
                sums[t, c] += of_row[0, c]
                squares[t, c] += of_row[1, c]
    shift = sums / (rows * width)
    var = np.maximum(squares / (rows * width) - shift * shift, 0.0)
    return (origin + shift).astype(np.float32), var.astype(np.float32)


@inlined
def _buffer(steps: int, rows: int, width: int, channels: int) -> Array:
    return scratch(steps * rows * width * channels).reshape(steps, rows, width, channels)


@inlined
def _at(array: Array, t: int, row: int, column: int) -> int:
    """The flat position of a pixel's first channel."""
    _, rows, width, channels = array.shape
    return int(((t * rows + row) * width + column) * channels)


@kernel
def _integrate(
    x: Array, shortcut: Array | None, top: int, tables: Array, neuron: Array, u: Array
) -> None:
    """u_t = λ·v_(t-1) + gain_t·(x_t - μ_t) + shift_t + shortcut_t, for u's rows from `top` on.

    After a spike, v = u - θ under a soft reset, and 0 under a hard one.
    """
    steps, rows, width, channels = u.shape
    leak = neuron[0]
    threshold = neuron[1]
    hard = neuron[3] > 0
    for t in range(steps):
        source = _at(x, t % len(x), top, 0)
        own = t * channels
        for c in range(0, channels, LANES):
            centre = load(tables[MEAN], own + c)
            scale = load(tables[GAIN], own + c)
            shift = load(tables[SHIFT], own + c)
            for w in range(rows * width):
                last = load(u, _at(u, t - 1, 0, w) + c) if t else zeros()
                if hard:
                    lost = where_reached(last, threshold, last)
                else:
                    lost = where_reached(last, threshold, threshold)
                prefetch(x, source + (w + rows * width) * channels + c)
                current = scale * (load(x, source + w * channels + c) - centre) + shift
                if shortcut is not None:
                    current = current + load(shortcut, _at(shortcut, t, top, w) + c)
                store(u, _at(u, t, 0, w) + c, leak * (last - lost) + current)


@kernel
def forward(
    x: Array,
    shortcut: Array | None,
    tables: Array,
    neuron: Array,
    maximum: bool,
    out: Array,
    packed: Array | None,
) -> float:
    """Write the spikes to `out`; or, if it has half the rows, their 2 x 2 mean or `maximum`.

    Given a flat `packed`, it writes a bit for each there instead. It returns their sum.
    """
    steps, rows, width, channels = out.shape
    side = x.shape[1] // rows
    threshold = neuron[1]
    u = _buffer(steps, side, side * width, channels)
    total = 0.0
    for r in range(rows):
        _integrate(x, shortcut, side * r, tables, neuron, u)
        of_row = zeros()
        for t in range(steps):
            for c in range(0, channels, LANES):
                for w in range(width):
                    if side == 1:
                        spikes = where_reached(load(u, _at(u, t, 0, w) + c), threshold, 1)
                    else:
                        spikes = zeros()
                        for k in range(4):
                            potential = load(u, _at(u, t, k // 2, 2 * w + k % 2) + c)
                            spikes = spikes + where_reached(potential, threshold, 0.25)
                        if maximum:
                            spikes = where_reached(spikes, 0.25, 1)
                    place = _at(out, t, r, w) + c
                    if packed is None:
                        prefetch(out, place + width * channels)
                        store(out, place, spikes)
                    else:
                        packed[np.uint64(place) // np.uint64(LANES)] = mark_nonzero(spikes)
                    of_row = of_row + spikes
        total += add_lanes(of_row)
    return total


@kernel
def _unpool_maximum(
    u: Array, t: int, grad_out: Array, grad_sum: float, row: int, threshold: float, out: Array
) -> None:
    """As in torch, a 2 x 2 tile's gradient goes to its first spike, or else to its first neuron."""
    _, _, width, channels = grad_out.shape
    for w in range(width):
        for c in range(0, channels, LANES):
            prefetch(grad_out, _at(grad_out, t, row + 1, w) + c)
            left = load(grad_out, _at(grad_out, t, row, w) + c) + grad_sum
            for k in range(4):
                potential = load(u, _at(u, t, k // 2, 2 * w + k % 2) + c)
                taken = where_reached(potential, threshold, left)
                store(out, _at(out, 0, k // 2, 2 * w + k % 2) + c, taken)
                left = left - taken
            first = _at(out, 0, 0, 2 * w) + c
            store(out, first, load(out, first) + left)


@kernel
def backward(
    x: Array,
    shortcut: Array | None,
    tables: Array,
    neuron: Array,
    maximum: bool,
    grad_out: Array,
    grad_sum: float,
    grad_x: Array,
    grad_shortcut: Array | None,
) -> Array:
    """δ_t = ∂L/∂u_t = ∂L/∂s_t · α·max(0, 1 - |u_t - θ|/θ) + λ·δ_(t+1)·∂v_t/∂u_t

    It writes gain·δ to `grad_x` and δ to `grad_shortcut`, and returns the tables Σ δ and
    Σ δ·(x - μ). If x is the same at every step, its gradient is the sum over the steps.
    `grad_sum` is the gradient of the outputs' sum, and so adds to that of each.
    """
    steps = len(grad_out)
    _, rows, width, channels = x.shape
    halved = int(grad_out.shape[1] < rows)
    side = 2 if maximum else 1
    leak = neuron[0]
    threshold = neuron[1]
    hard = neuron[3] > 0
    height = neuron[2] / (1 if maximum else 4**halved)  # a mean shares a gradient among four
    slope = height / threshold
    step = side * width * channels
    u = _buffer(steps, side, width, channels)
    routed = _buffer(1, side, width, channels)
    sums = np.zeros((2, steps, channels), np.float32)
    for top in range(0, rows, side):
        _integrate(x, shortcut, top, tables, neuron, u)
        for t in range(steps - 1, -1, -1):
            if maximum:
                _unpool_maximum(u, t, grad_out, grad_sum, top // 2, threshold, routed)
            adds = len(x) == 1 and t + 1 < steps
            # Positions are worked out here, as the innermost loop would be held up by them.
            of_u, of_x = _at(u, t, 0, 0), _at(x, t % len(x), top, 0)
            of_grad = _at(grad_out, t, top >> halved, 0)
            for c in range(0, channels, LANES):
                own = t * channels + c
                total = zeros()
                product = zeros()
                centre, scale = load(tables[MEAN], own), load(tables[GAIN], own)
                for w in range(side * width):
                    place = w * channels + c
                    here, pixel = of_u + place, of_x + place
                    prefetch(grad_x, pixel + step)
                    if maximum:
                        grad = load(routed, place)
                    else:
                        pooled = of_grad + (w >> halved) * channels + c
                        prefetch(grad_out, pooled + (step >> halved))
                        grad = load(grad_out, pooled) + grad_sum
                    potential = load(u, here)
                    tent = height - slope * magnitude(potential - threshold)
                    delta = grad * where_reached(tent, 0, tent)
                    if t + 1 < steps:
                        later = load(u, here + step)
                        if hard:
                            later = later - where_reached(potential, threshold, later)
                        delta = delta + leak * later
                    total, product = total + delta, product + delta * (load(x, pixel) - centre)
                    store(u, here, delta)  # u_t has served, and δ_t takes its place
                    if adds:
                        store(grad_x, pixel, scale * delta + load(grad_x, pixel))
                    else:
                        store(grad_x, pixel, scale * delta)
                    if grad_shortcut is not None:
                        store(grad_shortcut, _at(grad_shortcut, t, top, w) + c, delta)
                store(sums[0], own, load(sums[0], own) + total)
                store(sums[1], own, load(sums[1], own) + product)
    return sums


@kernel
def subtract_line(x: Array, mean: Array, offset: Array, tilt: Array, grad_x: Array) -> None:
    """grad_x ← grad_x - offset - tilt·(x - μ)"""
    steps, rows, width, channels = x.shape
    for t in range(steps):
        for pixel in range(_at(x, t, 0, 0), _at(x, t, rows - 1, width), channels):
            for c in range(0, channels, LANES):
                own = t * channels + c
                here = pixel + c
                prefetch(x, here + AHEAD)
                prefetch(grad_x, here + AHEAD)
                line = load(offset, own) + load(tilt, own) * (load(x, here) - load(mean, own))
                store(grad_x, here, load(grad_x, here) - line)
