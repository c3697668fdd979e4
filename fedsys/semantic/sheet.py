"""A page that explains an answer: the picture, the combined map and the deciding features."""

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from fedsys.semantic.esc import Explanation
from fedsys.semantic.overlay import coloured, overlay

FEATURES = 3
SIDE = 256
GAP, LINE, BAR = 10, 26, 16


def sheet(picture: Image.Image, maps: Explanation, title: str) -> Image.Image:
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
    for place, (caption, panel) in enumerate(panels.items()):
        left = GAP + place * (SIDE + GAP)
        draw.text((left, top - LINE + 3), caption, "black", font)
        page.paste(panel, (left, top))

    page.paste(coloured(torch.linspace(1, 0, height)[:, None], (BAR, height)), (right, top))
    draw.text((right + BAR + 6, top), "Most\nevidence", "black", font)
    draw.text((right + BAR + 6, top + height), "Least", "black", font, anchor="ld")
    return page
