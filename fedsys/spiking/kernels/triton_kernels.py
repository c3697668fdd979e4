"""Normalisation and LIF neurons for CUDA, in Triton: the same equations as in `kernels`.

Activations are T x M x C, channels last. A program takes a tile of pixels and channels through
all T steps, with its membranes in registers. Sums over pixels leave as one part for each tile,
and torch adds those up, as atomic additions would come in any order.
"""

import triton
import triton.language as tl


@triton.jit
def _rows(ROWS: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def _tile(pixels, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr, W: tl.constexpr = None):
    """This program's channels, its places within one time step, and which of those exist.

    Given the width W of pictures to be pooled, each 2 x 2 window takes four rows in turn.
    """
    row = _rows(ROWS)
    channel = tl.program_id(1) * LANES + tl.arange(0, LANES)[None, :]
    pixel = row
    if W is not None:
        window = row // 4
        top_left = window // (W // 2) * 2 * W + window % (W // 2) * 2
        pixel = top_left + row % 4 // 2 * W + row % 2
    return channel, pixel * C + channel, (row < pixels) & (channel < C)


@triton.jit
def _pool(fired, POOL: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    windows = tl.reshape(fired, (ROWS // 4, 4, LANES))
    return tl.sum(windows, 1) / 4 if POOL == "avg" else tl.max(windows, 1)


@triton.jit
def _share(fired, POOL: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr):
    """Each neuron's share of its window's gradient. As in torch, a maximum's goes to the first."""
    if POOL == "avg":
        share = 0.25
    else:
        rank = 4 * tl.reshape(fired.to(tl.int32), (ROWS // 4, 4, LANES))
        rank -= tl.arange(0, 4)[None, :, None]
        share = tl.reshape(rank == tl.max(rank, 1, keep_dims=True), (ROWS, LANES)).to(tl.float32)
    return share


@triton.jit
def _store_parts(parts, t, first, second, channel, T: tl.constexpr, C: tl.constexpr):
    """Two sums over the tile's pixels, into tiles x 2 x T x C."""
    own = parts + (tl.program_id(0).to(tl.int64) * 2 * T + t) * C + channel
    tl.store(own, tl.sum(first, 0, keep_dims=True), channel < C)
    tl.store(own + T * C, tl.sum(second, 0, keep_dims=True), channel < C)


@triton.jit
def moments(
    x, parts, pixels, T: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
):
    """Σd and Σd², where d is x less its first pixel, so that E[d²] - E[d]² does not cancel."""
    channel, place, exists = _tile(pixels, C, ROWS, LANES)
    for t in range(T):
        first = tl.load(x + channel, channel < C, 0).to(tl.float32)
        d = tl.where(exists, tl.load(x + place, exists, 0).to(tl.float32) - first, 0)
        _store_parts(parts, t, d, d * d, channel, T, C)
        x += pixels * C


@triton.jit
def forward(
    x, shortcut, tables, spikes, potentials, leak, threshold, HARD: tl.constexpr,
    POOL: tl.constexpr, W: tl.constexpr, pixels,
    T: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """u_t = λ·v_(t-1) + gain_t·(x_t - μ_t) + shift_t + shortcut_t. It may keep u - θ."""
    channel, place, exists = _tile(pixels, C, ROWS, LANES, W)
    _, window, window_exists = _tile(pixels // 4, C, ROWS // 4, LANES)
    v = tl.zeros((ROWS, LANES), tl.float32)
    for t in range(T):
        own = tables + t * C + channel
        centred = tl.load(x + place, exists, 0) - tl.load(own, channel < C, 0)
        u = leak * v + tl.load(own + T * C, channel < C, 0) * centred
        u += tl.load(own + 2 * T * C, channel < C, 0)
        if shortcut is not None:
            u += tl.load(shortcut + place, exists, 0)
        fired = (u >= threshold).to(tl.float32)
        v = u - fired * (u if HARD else threshold)
        if POOL is None:
            tl.store(spikes + place, fired, exists)
        else:
            tl.store(spikes + window, _pool(fired, POOL, ROWS, LANES), window_exists)
            window += pixels // 4 * C
        if potentials is not None:
            tl.store(potentials + place, u - threshold, exists)
        place += pixels * C


@triton.jit
def backward(
    x, tables, potentials, grad_spikes, grad_x, grad_shortcut, parts,
    leak, threshold, alpha, HARD: tl.constexpr, POOL: tl.constexpr, W: tl.constexpr, pixels,
    T: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """δ_t = ∂L/∂s_t·∂s/∂u + λ·δ_(t+1)·∂v/∂u. It writes gain·δ, and parts of Σδ and Σδ·(x - μ)."""
    channel, place, exists = _tile(pixels, C, ROWS, LANES, W)
    window = _rows(ROWS) // 4 * C + channel
    delta = tl.zeros((ROWS, LANES), tl.float32)
    for back in range(T):
        t = T - 1 - back
        own = tables + t * C + channel
        at = place + tl.cast(pixels, tl.int64) * C * t
        above = tl.load(potentials + at, exists, 0).to(tl.float32)
        if HARD:
            delta = tl.where(above >= 0, 0, delta)
        slope = alpha * tl.maximum(1 - tl.abs(above) / threshold, 0)
        if POOL is None:
            grad = tl.load(grad_spikes + at, exists, 0)
        else:
            grad = tl.load(grad_spikes + window + tl.cast(pixels // 4, tl.int64) * C * t, exists, 0)
            grad = grad * _share(above >= 0, POOL, ROWS, LANES)
        delta = grad * slope + leak * delta
        tl.store(grad_x + at, tl.load(own + T * C, channel < C, 0) * delta, exists)
        if grad_shortcut is not None:
            tl.store(grad_shortcut + at, delta, exists)
        centred = tl.load(x + at, exists, 0) - tl.load(own, channel < C, 0)
        _store_parts(parts, t, delta, delta * centred, channel, T, C)


@triton.jit
def through_statistics(
    x, mean, offset, tilt, grad_x, pixels,
    T: tl.constexpr, C: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """μ and σ depend on x too: ∂L/∂x loses offset_t + tilt_t·(x_t - μ_t)."""
    channel, place, exists = _tile(pixels, C, ROWS, LANES)
    for t in range(T):
        own = t * C + channel
        centred = tl.load(x + place, exists, 0) - tl.load(mean + own, channel < C, 0)
        lost = tl.load(offset + own, channel < C, 0) + tl.load(tilt + own, channel < C, 0) * centred
        tl.store(grad_x + place, tl.load(grad_x + place, exists, 0) - lost, exists)
        place += pixels * C
