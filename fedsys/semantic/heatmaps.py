"""Heatmaps laid over their picture, and the sheet of them that explains an answer."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from fedsys.semantic.esc import Explanation
from fedsys.system.sheets import Strip, note_strips

FEATURES = 3
SIDE = 256
GAP, LINE, BAR = 10, 26, 16


def upsample(heatmap: Tensor, size: tuple[int, int]) -> np.ndarray:
    """The map at `size` (width, height), stretched to [0, 1]. A flat map is all 0."""
    unit = (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min()).clamp_min(1e-30)
    small = Image.fromarray(unit.float().numpy(force=True))
    return np.asarray(small.resize(size, Image.Resampling.BILINEAR))


def colourise(heatmap: Tensor, size: tuple[int, int]) -> Image.Image:
    """Red is the strongest evidence, and blue the least."""
    from matplotlib import colormaps  # slow to import

    return Image.fromarray(colormaps["turbo"](upsample(heatmap, size), bytes=True)[..., :3])


def overlay(picture: Image.Image, heatmap: Tensor, caption: str = "") -> Image.Image:
    """At the picture's own size."""
    panel = Image.blend(picture.convert("RGB"), colourise(heatmap, picture.size), 0.45)
    font = ImageFont.load_default(max(9, min(picture.size) // 16))
    ImageDraw.Draw(panel).text((2, 1), caption, "white", font, stroke_width=1, stroke_fill="black")
    return panel


def draw_sheet(picture: Image.Image, maps: Explanation, title: str) -> Image.Image:
    """Each feature's caption gives its share of what all of them do for the class."""
    picture = ImageOps.contain(picture.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC)
    panels = {"Picture": picture, "All the evidence": overlay(picture, maps.combined)}
    shares = maps.effects / maps.effects.sum().clamp_min(1e-30)
    for index in shares.argsort(descending=True)[:FEATURES].tolist():
        caption = f"Feature {index + 1}: {shares[index]:.0%} of the effect"
        panels[caption] = overlay(picture, maps.features[index])

    top = 2 * LINE + GAP
    height = max(picture.height, 4 * LINE)
    right = GAP + len(panels) * (SIDE + GAP)
    page = Image.new("RGB", (right + BAR + 4 * LINE, top + height + GAP), "white")
    draw = ImageDraw.Draw(page)
    font = ImageFont.load_default(16)
    draw.text((GAP, GAP / 2), title, "black", ImageFont.load_default(22))
    boxes = {}
    for place, (caption, panel) in enumerate(panels.items()):
        left = GAP + place * (SIDE + GAP)
        draw.text((left, top - LINE + 3), caption, "black", font)
        page.paste(panel, (left, top))
        boxes[caption] = left, top, *panel.size

    page.paste(colourise(torch.linspace(1, 0, height)[:, None], (BAR, height)), (right, top))
    draw.text((right + BAR + 6, top), "Most\nevidence", "black", font)
    draw.text((right + BAR + 6, top + height), "Least", "black", font, anchor="ld")
    return note_strips(page, [Strip(title, boxes)])
