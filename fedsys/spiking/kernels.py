"""Normalise, leak, fire, reset and pool in one pass over memory, and the way back.

Activations are T x rows x W x C, where a row is one line of one image, and C is a multiple of
NARROW. A row goes through all T steps while its membranes stay in cache. Tables are T x C.
"""

import numpy as np

from fedsys.spiking.vectors import (
    NARROW,
    Array,
    inlined,
    kernel,
    magnitude,
    store,
    where_reached,
)
from fedsys.spiking.vectors import narrow_load as load
from fedsys.spiking.vectors import narrow_zeros as zeros


@kernel
def moments(x: Array) -> tuple[Array, Array]:
    """μ_t and σ_t², as tables.

    A row is summed about its channel's first value, so E[x²] - μ² does not cancel, and the rows
    are added up in float64.
    """
    steps, rows, width, channels = x.shape
    origin, of_row = np.empty((steps, channels), np.float32), np.empty((2, channels), np.float32)
    sums, squares = np.zeros((steps, channels)), np.zeros((steps, channels))
    for t in range(steps):
        for c in range(0, channels, NARROW):
            store(origin, t * channels + c, load(x, _at(x, t, 0, 0) + c))
        for r in range(rows):
            for c in range(0, channels, NARROW):
                first, total, square = load(origin, t * channels + c), zeros(), zeros()
                for w in range(width):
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
def _at(array: Array, t: int, row: int, column: int) -> int:
    """The flat position of a pixel's first channel."""
    _, rows, width, channels = array.shape
    return int(((t * rows + row) * width + column) * channels)


@kernel
def _integrate(x: Array, top: int, mean: Array, gain: Array, neuron: Array, u: Array) -> None:
    """u_t = λ·(u_(t-1) - θ·s_(t-1)) + gain_t·(x_t - μ_t), for as many rows from `top` as u has."""
    steps, rows, width, channels = u.shape
    leak, threshold = neuron[0], neuron[1]
    for t in range(steps):
        for c in range(0, channels, NARROW):
            centre, scale = load(mean, t * channels + c), load(gain, t * channels + c)
            for w in range(rows * width):
                last = load(u, _at(u, t - 1, 0, w) + c) if t else zeros()
                kept = leak * (last - where_reached(last, threshold, threshold))
                current = scale * (load(x, _at(x, t, top, w) + c) - centre)
                store(u, _at(u, t, 0, w) + c, kept + current)


@kernel
def forward(x: Array, mean: Array, gain: Array, neuron: Array, out: Array) -> None:
    """Write the spikes to `out`, or their 2 x 2 averages if it has half the rows."""
    steps, rows, width, channels = out.shape
    side, threshold = x.shape[1] // rows, neuron[1]
    u = np.empty((steps, side, side * width, channels), np.float32)
    for r in range(rows):
        _integrate(x, side * r, mean, gain, neuron, u)
        for t in range(steps):
            for c in range(0, channels, NARROW):
                for w in range(width):
                    if side == 1:
                        spikes = where_reached(load(u, _at(u, t, 0, w) + c), threshold, 1)
                    else:
                        spikes = zeros()
                        for k in range(4):
                            potential = load(u, _at(u, t, k // 2, 2 * w + k % 2) + c)
                            spikes = spikes + where_reached(potential, threshold, 0.25)
                    store(out, _at(out, t, r, w) + c, spikes)


@kernel
def backward(
    x: Array, mean: Array, gain: Array, neuron: Array, grad_out: Array, grad_x: Array
) -> tuple[Array, Array]:
    """δ_t = ∂L/∂u_t = ∂L/∂s_t · α·max(0, 1 - |u_t - θ|/θ) + λ·δ_(t+1)

    Writes gain·δ to `grad_x`, and returns the tables Σ δ and Σ δ·(x - μ).
    """
    steps, rows, width, channels = x.shape
    halved = int(grad_out.shape[1] < rows)  # pooling shares a gradient among four spikes
    leak, threshold, height = neuron[0], neuron[1], neuron[2] / 4**halved
    slope = height / threshold
    u = np.empty((steps, 1, width, channels), np.float32)
    sums, products = np.zeros_like(mean), np.zeros_like(mean)
    for r in range(rows):
        _integrate(x, r, mean, gain, neuron, u)
        for t in range(steps - 1, -1, -1):
            for c in range(0, channels, NARROW):
                own, total, product = t * channels + c, zeros(), zeros()
                centre, scale = load(mean, own), load(gain, own)
                for w in range(width):
                    here, pixel = _at(u, t, 0, w) + c, _at(x, t, r, w) + c
                    tent = height - slope * magnitude(load(u, here) - threshold)
                    grad = load(grad_out, _at(grad_out, t, r >> halved, w >> halved) + c)
                    delta = grad * where_reached(tent, 0, tent)
                    if t + 1 < steps:
                        delta = delta + leak * load(u, here + width * channels)
                    store(u, here, delta)  # u_t has served, and δ_t takes its place
                    store(grad_x, pixel, scale * delta)
                    total, product = total + delta, product + delta * (load(x, pixel) - centre)
                store(sums, own, load(sums, own) + total)
                store(products, own, load(products, own) + product)
    return sums, products


@kernel
def subtract_line(x: Array, mean: Array, offset: Array, tilt: Array, grad_x: Array) -> None:
    """grad_x ← grad_x - offset - tilt·(x - μ)"""
    steps, rows, width, channels = x.shape
    for t in range(steps):
        for pixel in range(_at(x, t, 0, 0), _at(x, t, rows - 1, width), channels):
            for c in range(0, channels, NARROW):
                own, here = t * channels + c, pixel + c
                line = load(offset, own) + load(tilt, own) * (load(x, here) - load(mean, own))
                store(grad_x, here, load(grad_x, here) - line)
