"""Normalise, leak, fire, reset and pool in one pass over memory, and the way back.

Activations are T x rows x lanes, where a row is one line of one image and its lanes are W·C
values, channels last. A row goes through all T steps while its membranes stay in cache.
Per-channel values are repeated along the lanes, so every inner loop is long and elementwise:
it vectorises without reordering a sum. bf16 arrays arrive as their uint16 bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

Array = np.ndarray
kernel = njit(cache=True, nogil=True, error_model="numpy")
ZERO, ONE, QUARTER = np.float32(0), np.float32(1), np.float32(0.25)


def _load(value: Any) -> np.float32:
    """A stored value as float32. Compiled code only: the overload below is the body."""
    raise NotImplementedError


def _store(row: Any, i: Any, value: Any) -> None:
    """row[i] = value, in the row's own format. Compiled code only, like `_load`."""
    raise NotImplementedError


@overload(_load)
def _load_for(value: Any) -> Callable[..., Any]:
    def upper_half(value: Any) -> Any:
        return np.uint32(value << 16).view(np.float32)

    def as_is(value: Any) -> Any:
        return value

    return upper_half if value == types.uint16 else as_is


@overload(_store)
def _store_for(row: Any, i: Any, value: Any) -> Callable[..., None]:
    def round_to_even(row: Any, i: Any, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        row[i] = np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16

    def as_is(row: Any, i: Any, value: Any) -> None:
        row[i] = value

    return round_to_even if row.dtype == types.uint16 else as_is


@kernel
def _spread(table: Array, lanes: int) -> Array:
    """T x C values, repeated to T x lanes."""
    steps, channels = table.shape
    out = np.empty((steps, lanes // channels, channels), np.float32)
    for t in range(steps):
        for w in range(lanes // channels):
            for c in range(channels):
                out[t, w, c] = table[t, c]
    return out.reshape(steps, lanes)


@kernel
def _gather(sums: Array, channels: int) -> Array:
    """T x lanes sums, added up to T x C."""
    steps, lanes = sums.shape
    columns = sums.reshape(steps, lanes // channels, channels)
    out = np.zeros((steps, channels))
    for t in range(steps):
        for w in range(lanes // channels):
            for c in range(channels):
                out[t, c] += columns[t, w, c]
    return out


@kernel
def moments(x: Array, channels: int) -> tuple[Array, Array]:
    """μ_t and σ_t² per channel. Sums are float64, where E[x²] - μ² does not cancel."""
    steps, rows, lanes = x.shape
    sums, squares = np.zeros((steps, lanes)), np.zeros((steps, lanes))
    for t in range(steps):
        for r in range(rows):
            for i in range(lanes):
                value = np.float64(_load(x[t, r, i]))
                sums[t, i] += value
                squares[t, i] += value * value
    count = rows * lanes // channels
    mean = _gather(sums, channels) / count
    var = np.maximum(_gather(squares, channels) / count - mean * mean, 0.0)
    return mean.astype(np.float32), var.astype(np.float32)


@kernel
def _integrate(x: Array, r: int, mean: Array, gain: Array, neuron: Array, u: Array) -> None:
    """Fill u with row r's potentials: u_t = λ·(u_(t-1) - θ·s_(t-1)) + gain_t·(x_t - μ_t)."""
    steps, _, lanes = x.shape
    leak, threshold = neuron[0], neuron[1]
    v = np.zeros(lanes, np.float32)
    for t in range(steps):
        for i in range(lanes):
            potential = leak * v[i] + gain[t, i] * (_load(x[t, r, i]) - mean[t, i])
            u[t, i] = potential
            v[i] = potential - (threshold if potential >= threshold else ZERO)


@kernel
def forward(x: Array, mean: Array, gain: Array, neuron: Array, out: Array) -> None:
    """Write the spikes to `out`, or their 2 x 2 averages if it has half the rows."""
    steps, rows, lanes = x.shape
    channels, threshold = mean.shape[1], neuron[1]
    mean, gain = _spread(mean, lanes), _spread(gain, lanes)
    u, below = np.empty((steps, lanes), np.float32), np.empty((steps, lanes), np.float32)
    if out.shape[1] == rows:
        for r in range(rows):
            _integrate(x, r, mean, gain, neuron, u)
            for t in range(steps):
                spikes = out[t, r]
                for i in range(lanes):
                    _store(spikes, i, ONE if u[t, i] >= threshold else ZERO)
        return
    both = np.empty(lanes, np.float32)
    pairs = both.reshape(-1, 2, channels)
    pooled = out.reshape(steps, rows // 2, -1, channels)
    for r in range(rows // 2):
        _integrate(x, 2 * r, mean, gain, neuron, u)
        _integrate(x, 2 * r + 1, mean, gain, neuron, below)
        for t in range(steps):
            for i in range(lanes):
                upper = QUARTER if u[t, i] >= threshold else ZERO
                both[i] = upper + (QUARTER if below[t, i] >= threshold else ZERO)
            for w in range(len(pairs)):
                pixel = pooled[t, r, w]
                for c in range(channels):
                    _store(pixel, c, pairs[w, 0, c] + pairs[w, 1, c])


@kernel
def _spike_gradient(grad_out: Array, r: int, channels: int, out: Array) -> None:
    """Fill `out` with ∂L/∂s for row r of `grad_out`; pooling shares it among four spikes."""
    steps, lanes = out.shape
    if grad_out.shape[2] == lanes:
        for t in range(steps):
            for i in range(lanes):
                out[t, i] = _load(grad_out[t, r, i])
        return
    pooled = grad_out.reshape(steps, grad_out.shape[1], -1, channels)
    columns = out.reshape(steps, -1, channels)
    for t in range(steps):
        for w in range(lanes // channels):
            for c in range(channels):
                columns[t, w, c] = QUARTER * _load(pooled[t, r, w >> 1, c])


@kernel
def backward(
    x: Array,
    mean: Array,
    gain: Array,
    inverse_std: Array,
    neuron: Array,
    from_batch: bool,
    grad_out: Array,
    grad_x: Array,
) -> Array:
    """Write ∂L/∂x to `grad_x`, and return ∂L/∂γ."""
    steps, rows, lanes = x.shape
    channels, side = mean.shape[1], rows // grad_out.shape[1]
    leak, threshold, alpha = neuron[0], neuron[1], neuron[2]
    slope = alpha / threshold
    mean, gain = _spread(mean, lanes), _spread(gain, lanes)
    u, grad_s = np.empty((steps, lanes), np.float32), np.empty((steps, lanes), np.float32)
    sums, products = np.zeros((steps, lanes), np.float32), np.zeros((steps, lanes), np.float32)

    # δ_t = ∂L/∂u_t = ∂L/∂s_t · α·max(0, 1 - |u_t - θ|/θ) + λ·δ_(t+1)
    for r in range(rows):
        _integrate(x, r, mean, gain, neuron, u)
        if r % side == 0:
            _spike_gradient(grad_out, r // side, channels, grad_s)
        delta = np.zeros(lanes, np.float32)
        for t in range(steps - 1, -1, -1):
            row = grad_x[t, r]
            for i in range(lanes):
                surrogate = max(ZERO, alpha - slope * abs(u[t, i] - threshold))
                delta[i] = grad_s[t, i] * surrogate + leak * delta[i]
                _store(row, i, gain[t, i] * delta[i])
            for i in range(lanes):
                sums[t, i] += delta[i]
                products[t, i] += delta[i] * (_load(x[t, r, i]) - mean[t, i])
    grad_weight = _gather(products, channels) * inverse_std  # Σ δ·x̂   (Eq. 11)

    # μ and σ depend on x too: ∂L/∂x = gain·(δ - mean(δ) - x̂·mean(δ·x̂))
    if from_batch:
        count = rows * lanes // channels
        offset = gain * _spread(_gather(sums, channels) / count, lanes)
        tilt = gain * _spread(grad_weight * inverse_std / count, lanes)
        for t in range(steps):
            for r in range(rows):
                row = grad_x[t, r]
                for i in range(lanes):
                    centred = _load(x[t, r, i]) - mean[t, i]
                    _store(row, i, _load(row[i]) - offset[t, i] - tilt[t, i] * centred)
    return grad_weight.astype(np.float32)
