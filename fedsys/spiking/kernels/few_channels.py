"""A 3 x 3 convolution of an image with few channels, such as an encoder's output.

Images are N x H x W x C, with a padding of one. Weights are 3 x (3·C) x outputs, so that a row of
the kernel meets 3·C neighbouring values of a padded line. The outputs are a multiple of LANES.
"""

import numpy as np

from fedsys.spiking.kernels.products import multiply
from fedsys.spiking.kernels.vectors import LANES, Array, inlined, kernel, prefetch


@inlined
def _pad(image: Array, padded: Array) -> None:
    height, width, channels = image.shape
    values = image.ravel()
    for row in range(height):
        target = padded[((row + 1) * (width + 2) + 1) * channels :]
        source = values[row * width * channels :]
        for place in range(np.uint64(width * channels)):
            target[place] = source[place]


@kernel
def sweep(x: Array, weights: Array, y: Array, backward: bool) -> None:
    """Write the convolution to y; or `backward`, add to `weights` their gradient, if y is its."""
    images, height, width, channels = x.shape
    depth, outputs = weights.shape[1:]
    line = (width + 2) * channels
    padded = np.zeros((height + 2) * line, np.float32)
    flat_weights, flat_y = weights.ravel(), y.ravel()
    for image in range(images):
        _pad(x[image], padded)
        for row in range(height):
            start = (image * height + row) * width * outputs
            pixels = flat_y, start, outputs, LANES
            for i in range(3):
                if images > 1:  # a lone image is in cache
                    for ahead in range(i * LANES, width * outputs, 3 * LANES):
                        prefetch(y, start + 2 * width * outputs + ahead)
                own = flat_weights, i * depth * outputs, outputs, LANES
                at = (row + i) * line
                if backward:
                    multiply((padded, at, 1, channels), pixels, own, depth, width, outputs, True)
                else:
                    multiply((padded, at, channels, 1), own, pixels, width, depth, outputs, i > 0)
