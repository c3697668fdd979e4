"""The classical rival's picture: made smaller, coded as WebP, and enlarged again at the server."""

import io
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor


class Coding(NamedTuple):
    scale: float
    """The side that is sent, over the picture's."""
    quality: int


CODINGS = tuple(map(Coding._make, product((1 / 12, 1 / 6, 1 / 3, 1 / 2, 1), (0, 25, 75))))


def transcode(images: Tensor, codings: list[Coding]) -> tuple[Tensor, list[int]]:
    """B x C x H x W images as they arrive, each under its own coding, and their files' bytes."""
    pixels = (images * 255).round().clamp(0, 255).to("cpu", torch.uint8).permute(0, 2, 3, 1).numpy()
    arrived = []
    sizes = []
    for own, (scale, quality) in zip(pixels, codings, strict=True):
        picture = Image.fromarray(own.squeeze(2) if own.shape[2] == 1 else own)
        side = max(1, round(scale * picture.width))
        small = picture.resize((side, side), Image.Resampling.BILINEAR)
        file = io.BytesIO()
        small.save(file, "WEBP", quality=quality)
        sizes.append(file.tell())
        received = Image.open(file).convert(picture.mode)
        enlarged = received.resize(picture.size, Image.Resampling.BICUBIC)
        arrived.append(np.atleast_3d(np.asarray(enlarged)))
    return torch.tensor(np.stack(arrived), device=images.device).permute(0, 3, 1, 2) / 255, sizes
