"""Damage done to images on purpose."""

import numpy as np

from fedsys.data.images import Images


def salt_and_pepper(images: Images, share: float, rng: np.random.Generator) -> Images:
    """Turn `share` of each image's pixels black or white, with even odds."""
    if not share:
        return images
    height, width, channels = images.sample_shape
    hits = round(share * height * width)
    pixels = images[:].pixels.reshape(len(images), height * width, channels).copy()
    for image in pixels:
        image[rng.choice(len(image), hits, replace=False)] = 255 * rng.integers(2, size=(hits, 1))
    noisy = Images(pixels.reshape(-1, height, width, channels), images.labels, images.tracks)
    return noisy.tagged(images.owners, images.keys)
