"""Heatmaps, laid over their picture."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor


def upsampled(heatmap: Tensor, size: tuple[int, int]) -> np.ndarray:
    """The map at `size` (width, height), stretched to [0, 1]. A flat map is all 0."""
    unit = (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min()).clamp_min(1e-30)
    small = Image.fromarray(unit.float().numpy(force=True))
    return np.asarray(small.resize(size, Image.Resampling.BILINEAR))


def coloured(heatmap: Tensor, size: tuple[int, int]) -> Image.Image:
    """Red is the strongest evidence, and blue the least."""
    from matplotlib import colormaps  # slow to import

    return Image.fromarray(colormaps["turbo"](upsampled(heatmap, size), bytes=True)[..., :3])


def overlay(picture: Image.Image, heatmap: Tensor, caption: str = "") -> Image.Image:
    """At the picture's own size."""
    panel = Image.blend(picture.convert("RGB"), coloured(heatmap, picture.size), 0.45)
    font = ImageFont.load_default(max(9, min(picture.size) // 16))
    ImageDraw.Draw(panel).text((2, 1), caption, "white", font, stroke_width=1, stroke_fill="black")
    return panel
