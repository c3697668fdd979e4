"""Damage done to images on purpose."""

from dataclasses import replace

import numpy as np

from fedsys.data.images import Images


def salt_and_pepper(images: Images, share: float, rng: np.random.Generator) -> Images:
    """Turn `share` of each image's pixels black or white, with even odds."""
    if not share:
        return images
    count, height, width, channels = images.pixels.shape
    hits = round(share * height * width)
    pixels = images.pixels.reshape(count, height * width, channels).copy()
    for image in pixels:
        image[rng.choice(len(image), hits, replace=False)] = 255 * rng.integers(2, size=(hits, 1))
    return replace(images, pixels=pixels.reshape(images.pixels.shape))
