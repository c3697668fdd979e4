"""A 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

    Y = Aᵀ·[U ⊙ (Bᵀ·X·B)]·A,   for each 6 x 6 tile X of the input and 4 x 4 tile Y, with U = G·W·Gᵀ

Summed over channels, the ⊙ is a product of matrices at each of the 36 points. Images are
N x H x W x C, with a padding of one, and both channel counts are multiples of LANES.
"""

from typing import Any

import numpy as np

from fedsys.spiking.kernels.products import multiply
from fedsys.spiking.kernels.vectors import (
    LANES,
    Array,
    add_scaled,
    inlined,
    kernel,
    load,
    prefetch,
    scratch,
    store,
    zeros,
)

P, Q = 0.625, 1.5
"""It interpolates at 0, ±P, ±Q and ∞. These round several times less than the usual 1 and 2."""
PP, QQ = P * P, Q * Q
G = np.array(
    [
        np.array([1, 0, 0]) / (PP * QQ),
        *(np.array([1, x, PP]) / (2 * PP * (PP - QQ)) for x in (P, -P)),
        *(np.array([1, x, QQ]) / (2 * QQ * (QQ - PP)) for x in (Q, -Q)),
        [0, 0, 1],
    ]
)
TILES = 24  # in hand at once, so that they stay in cache
LINE = 6 * LANES
Vectors = tuple[Any, ...]


@inlined
def _b_transposed(d: Vectors) -> Vectors:
    even_p, odd_p = add_scaled(d[4], -QQ, d[2]), add_scaled(d[3], -QQ, d[1])
    even_q, odd_q = add_scaled(d[4], -PP, d[2]), add_scaled(d[3], -PP, d[1])
    return (
        add_scaled(add_scaled(d[4], -PP - QQ, d[2]), PP * QQ, d[0]),
        add_scaled(even_p, P, odd_p),
        add_scaled(even_p, -P, odd_p),
        add_scaled(even_q, Q, odd_q),
        add_scaled(even_q, -Q, odd_q),
        add_scaled(add_scaled(d[5], -PP - QQ, d[3]), PP * QQ, d[1]),
    )


@inlined
def _a_transposed(m: Vectors) -> Vectors:
    even_p, odd_p = m[1] + m[2], m[1] - m[2]
    even_q, odd_q = m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_p + even_q,
        add_scaled(P * odd_p, Q, odd_q),
        add_scaled(PP * even_p, QQ, even_q),
        add_scaled(add_scaled(m[5], P * PP, odd_p), Q * QQ, odd_q),
    )


@inlined
def _a(y: Vectors) -> Vectors:
    even_p, odd_p = add_scaled(y[0], PP, y[2]), add_scaled(y[1], PP, y[3])
    even_q, odd_q = add_scaled(y[0], QQ, y[2]), add_scaled(y[1], QQ, y[3])
    return (
        y[0],
        add_scaled(even_p, P, odd_p),
        add_scaled(even_p, -P, odd_p),
        add_scaled(even_q, Q, odd_q),
        add_scaled(even_q, -Q, odd_q),
        y[3],
    )


@inlined
def _load_four(array: Array, at: int, stride: int) -> Vectors:
    first, second = load(array, at), load(array, at + stride)
    return first, second, load(array, at + 2 * stride), load(array, at + 3 * stride)


@inlined
def _load_six(array: Array, at: int, stride: int) -> Vectors:
    a, b, c, d = _load_four(array, at, stride)
    return a, b, c, d, load(array, at + 4 * stride), load(array, at + 5 * stride)


@inlined
def _store(array: Array, at: int, stride: int, vectors: Vectors) -> None:
    for place in range(len(vectors)):
        store(array, at + place * stride, vectors[place])


@inlined
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """The image, row and column at which an output tile begins."""
    across = (width + 3) // 4
    image, place = divmod(tile, across * ((height + 3) // 4))
    return image, 4 * (place // across), 4 * (place % across)


@inlined
def _pixel(x: Array, row_start: int, column: int) -> Any:
    """Zero beyond the sides, and in a row whose start is negative."""
    inside = row_start >= 0 and 0 <= column < x.shape[2]
    return load(x, row_start + column * x.shape[3]) if inside else zeros()


@kernel
def _transform_inputs(x: Array, first: int, count: int, planes: Array, half: Array) -> None:
    """Bᵀ·X·B of `count` tiles, into a plane of tiles x C for each point."""
    _, height, width, channels = x.shape
    plane = len(planes) // 36
    for tile in range(count):
        image, top, left = _corner(first + tile, height, width)
        for c in range(0, channels, LANES):
            for i in range(6):
                row = top + i - 1
                at = (image * height + row) * width * channels + c if 0 <= row < height else -1
                d = (
                    _pixel(x, at, left - 1),
                    _pixel(x, at, left),
                    _pixel(x, at, left + 1),
                    _pixel(x, at, left + 2),
                    _pixel(x, at, left + 3),
                    _pixel(x, at, left + 4),
                )
                _store(half, i * LANES, LINE, _b_transposed(d))
            for j in range(6):
                column = _b_transposed(_load_six(half, j * LINE, LANES))
                _store(planes, j * plane + tile * channels + c, 6 * plane, column)


@kernel
def _transform_gradients(y: Array, first: int, count: int, planes: Array, half: Array) -> None:
    """A·Y·Aᵀ of `count` tiles: the gradient of the products, if Y is that of the output."""
    _, height, width, channels = y.shape
    plane = len(planes) // 36
    for tile in range(count):
        image, top, left = _corner(first + tile, height, width)
        for c in range(0, channels, LANES):
            for i in range(4):
                at = (image * height + top + i) * width * channels + c if top + i < height else -1
                d = (
                    _pixel(y, at, left),
                    _pixel(y, at, left + 1),
                    _pixel(y, at, left + 2),
                    _pixel(y, at, left + 3),
                )
                _store(half, i * LANES, LINE, _a(d))
            for j in range(6):
                column = _a(_load_four(half, j * LINE, LANES))
                _store(planes, j * plane + tile * channels + c, 6 * plane, column)


@kernel
def _transform_outputs(planes: Array, first: int, count: int, out: Array, half: Array) -> None:
    """Aᵀ·M·A of `count` tiles."""
    _, height, width, channels = out.shape
    plane = len(planes) // 36
    for tile in range(count):
        image, top, left = _corner(first + tile, height, width)
        for c in range(0, channels, LANES):
            for j in range(6):
                column = _load_six(planes, j * plane + tile * channels + c, 6 * plane)
                _store(half, j * LANES, LINE, _a_transposed(column))
            for i in range(min(4, height - top)):
                at = ((image * height + top + i) * width + left) * channels + c
                line = _a_transposed(_load_six(half, i * LINE, LANES))
                for j in range(4):
                    if left + j < width:
                        store(out, at + j * channels, line[j])


@inlined
def _fetch(array: Array, first: int, count: int, point: int) -> None:
    """A 36th of the pixels of those tiles, so that memory is busy while the products are made."""
    _, height, width, channels = array.shape
    image, top, _ = _corner(first, height, width)
    start = (image * height + top + 1) * width * channels
    share = (count * 16 + 4 * width) * channels // (36 * LANES) + 1
    for line in range(point * share, (point + 1) * share):
        prefetch(array, start + line * LANES)


@kernel
def convolve(x: Array, u: Array, out: Array, grad: Array, grad_u: Array) -> None:
    """Write the convolution of x to `out`, and to `grad_u` the gradient of <it, grad>.

    Either is left out if `out` or `grad` is empty. The two share the work on x.
    U and its gradient are 36 x (outputs / LANES) x C x LANES.
    """
    images, height, width, channels = x.shape
    outputs = u.shape[1] * LANES
    total = images * ((height + 3) // 4) * ((width + 3) // 4)
    tiles = TILES if channels * outputs < 64 * 64 else 2 * TILES  # a large U is dear to go through
    # A plane is a little longer than it need be, so that the planes do not share cache sets.
    before, after = tiles * channels + LANES, tiles * outputs + LANES
    inputs = scratch(36 * before)
    products = scratch(36 * after)
    half = scratch(6 * LINE)
    for first in range(0, total, tiles):
        count = min(tiles, total - first)
        _transform_inputs(x, first, count, inputs, half)
        if grad.size:
            _transform_gradients(grad, first, count, products, half)
        for point in range(36):
            at = point * channels * outputs
            own = products, point * after, outputs, LANES
            _fetch(x, first + count, count, point)
            if grad.size:
                _fetch(grad, first + count, count, point)
                by_channel = inputs, point * before, 1, channels
                sums = grad_u.ravel(), at, LANES, channels * LANES
                multiply(by_channel, own, sums, channels, count, outputs, first > 0)
            if out.size:
                _fetch(out, first, count, point)
                by_tile = inputs, point * before, channels, 1
                weights = u.ravel(), at, LANES, channels * LANES
                multiply(by_tile, weights, own, count, channels, outputs, False)
        if out.size:
            _transform_outputs(products, first, count, out, half)
