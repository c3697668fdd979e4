"""A dense 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

    Y = Aᵀ·[(G·W·Gᵀ) ⊙ (Bᵀ·X·B)]·A,   for each 6 x 6 tile X of the input and 4 x 4 tile Y

Images are N x H x W x C, with a padding of one. Both channel counts are multiples of WIDTH.
"""

import numpy as np

from fedsys.spiking.vectors import WIDTH, Array, add_scaled, inlined, kernel, load, store, zeros

G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
TILES = 16  # in hand at once, so that they stay in cache. An even number.
ROW = 6 * WIDTH


@inlined
def _times_b(source: Array, at: int, target: Array, to: int, stride: int) -> None:
    """Bᵀ·d, for the six vectors d from `at` on. The results are `stride` apart."""
    d1, d2 = load(source, at + WIDTH), load(source, at + 2 * WIDTH)
    d3, d4 = load(source, at + 3 * WIDTH), load(source, at + 4 * WIDTH)
    store(target, to, add_scaled(add_scaled(d4, -5, d2), 4, load(source, at)))
    even, odd = add_scaled(d4, -4, d2), add_scaled(d3, -4, d1)
    store(target, to + stride, add_scaled(even, 1, odd))
    store(target, to + 2 * stride, add_scaled(even, -1, odd))
    even, odd = add_scaled(d4, -1, d2), add_scaled(d3, -1, d1)
    store(target, to + 3 * stride, add_scaled(even, 2, odd))
    store(target, to + 4 * stride, add_scaled(even, -2, odd))
    d5 = load(source, at + 5 * WIDTH)
    store(target, to + 5 * stride, add_scaled(add_scaled(d5, -5, d3), 4, d1))


@inlined
def _times_a(source: Array, at: int, target: Array, to: int) -> None:
    """Aᵀ·m, for the six vectors m from `at` on. The four results go down a column."""
    m1, m2 = load(source, at + WIDTH), load(source, at + 2 * WIDTH)
    plus, minus = add_scaled(m1, 1, m2), add_scaled(m1, -1, m2)
    m3, m4 = load(source, at + 3 * WIDTH), load(source, at + 4 * WIDTH)
    more, less = add_scaled(m3, 1, m4), add_scaled(m3, -1, m4)
    store(target, to, add_scaled(add_scaled(plus, 1, more), 1, load(source, at)))
    store(target, to + ROW, add_scaled(minus, 2, less))
    store(target, to + 2 * ROW, add_scaled(plus, 4, more))
    m5 = load(source, at + 5 * WIDTH)
    store(target, to + 3 * ROW, add_scaled(add_scaled(minus, 8, less), 1, m5))


@inlined
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """The image, row and column at which an output tile begins."""
    across = (width + 3) // 4
    image, place = divmod(tile, across * ((height + 3) // 4))
    return image, 4 * (place // across), 4 * (place % across)


@kernel
def _transform_inputs(x: Array, first: int, count: int, inputs: Array) -> None:
    """Bᵀ·X·B of `count` tiles, into 36 x (tiles·C)."""
    _, height, width, channels = x.shape
    tile, half = np.empty(6 * ROW, np.float32), np.empty(6 * ROW, np.float32)
    plane = inputs.shape[1]
    for k in range(count):
        image, top, left = _corner(first + k, height, width)
        for c in range(0, channels, WIDTH):
            for i in range(6):
                for j in range(6):
                    row, column = top + i - 1, left + j - 1
                    at = ((image * height + row) * width + column) * channels + c
                    inside = 0 <= row < height and 0 <= column < width
                    store(tile, i * ROW + j * WIDTH, load(x, at) if inside else zeros())
            for i in range(6):
                _times_b(tile, i * ROW, half, i * WIDTH, ROW)
            for j in range(6):
                _times_b(half, j * ROW, inputs, j * plane + k * channels + c, 6 * plane)


@kernel
def _multiply(inputs: Array, weights: Array, count: int, products: Array) -> None:
    """The ⊙, summed over channels. Two tiles at a time fill sixteen registers and spill none."""
    channels = weights.shape[1]
    for point in range(36):
        own = weights[point]
        for k in range(0, count, 2):
            one, other = inputs[point, k * channels :], inputs[point, (k + 1) * channels :]
            a, b = zeros(), zeros()
            for c in range(channels):
                row = load(own, c * WIDTH)
                a, b = add_scaled(a, one[c], row), add_scaled(b, other[c], row)
            store(products, k * products.shape[1] + point * WIDTH, a)
            store(products, (k + 1) * products.shape[1] + point * WIDTH, b)


@kernel
def _transform_outputs(products: Array, first: int, count: int, block: int, out: Array) -> None:
    """Aᵀ·M·A of `count` tiles, into one block of the output's channels."""
    _, height, width, outputs = out.shape
    tile, half = np.empty(6 * ROW, np.float32), np.empty(6 * ROW, np.float32)
    for k in range(count):
        image, top, left = _corner(first + k, height, width)
        for i in range(6):
            _times_a(products, k * products.shape[1] + i * ROW, half, i * WIDTH)
        for j in range(4):
            _times_a(half, j * ROW, tile, j * WIDTH)
        for i in range(min(4, height - top)):
            for j in range(min(4, width - left)):
                pixel = (image * height + top + i) * width + left + j
                store(out, pixel * outputs + block * WIDTH, load(tile, i * ROW + j * WIDTH))


@kernel
def convolve(x: Array, weights: Array, out: Array) -> None:
    """`weights` is G·W·Gᵀ, as blocks of outputs x 36 x C x WIDTH."""
    images, height, width, channels = x.shape
    total = images * ((height + 3) // 4) * ((width + 3) // 4)
    # The rows are a little longer than they need be, so that they do not share cache sets.
    inputs = np.zeros((36, TILES * channels + WIDTH), np.float32)
    products = np.empty((TILES, 37 * WIDTH), np.float32)
    for first in range(0, total, TILES):
        count = min(TILES, total - first)
        _transform_inputs(x, first, count, inputs)
        for block in range(len(weights)):
            _multiply(inputs, weights[block], count, products)
            _transform_outputs(products, first, count, block, out)
