"""Masks to look at: over their pictures, and as files."""

from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedsys.data.images import VOID
from fedsys.errors import InputError
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.view import View
from fedsys.system.sheets import Strip, note_strips

SHOWN = 6
TILE = 128
GAP = 4
MARGIN = 64
ROWS = ("Picture", "True", "Predicted")


def _make_palette() -> np.ndarray:
    """Hues a golden angle apart, from cyan, which few photographs have. Void is grey."""
    hues = (128 + 97.4 * np.arange(-1, VOID)) % 256
    hsv = np.stack([hues, np.full(256, 255), 255 - np.arange(256) // 4], 1).astype(np.uint8)
    palette = np.array(Image.frombytes("HSV", (256, 1), hsv.tobytes()).convert("RGB"))[0]
    palette[0], palette[VOID] = 0, 160
    return palette


PALETTE = _make_palette()


def lay_over(pixels: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Pictures of ... x H x W x C bytes, with all but the background tinted by class."""
    tinted = 0.4 * pixels + 0.6 * PALETTE[masks]
    return np.where(masks[..., None] > 0, tinted, pixels).astype(np.uint8)


def observe_masks(view: View) -> None:
    """A few pictures, the same each time, above their true and their predicted masks."""
    if view.dataset.targets != "masks":
        return
    chosen = np.unique(np.linspace(0, len(view.images) - 1, SHOWN).round().astype(int))
    images, given = view.images[chosen], view.outputs[chosen].argmax(1).numpy()
    step = TILE + GAP
    sheet = Image.new("RGB", (MARGIN + len(chosen) * step, len(ROWS) * step), "white")
    strips = [Strip("", {}) for _ in chosen]
    for row, masks in enumerate([np.zeros_like(given), images.labels, given]):
        ImageDraw.Draw(sheet).text((GAP, row * step + TILE // 2), ROWS[row], "black")
        for column, pixels in enumerate(lay_over(images.pixels, masks)):
            tile = Image.fromarray(pixels).resize((TILE, TILE), Image.Resampling.NEAREST)
            corner = MARGIN + column * step, row * step + GAP // 2
            sheet.paste(tile, corner)
            strips[column].panels[ROWS[row]] = *corner, TILE, TILE
    view.pictures["masks"] = note_strips(sheet, strips)


def save_mask(classifier: Classifier, picture: Image.Image, path: Path) -> Path:
    """At the picture's size, as a PNG that is read back as it is. It replaces no file.

    Two classes are black and white, and more are the indices of a palette.
    """
    if classifier.task.targets != "masks":
        raise InputError(f"--out is for masks, and this model is for {classifier.objective.name}.")
    classes = np.zeros(picture.size[::-1], np.uint8)
    best = np.full(classes.shape, -np.inf, np.float32)
    # Class by class, as all the logits of a large photograph would fill the memory.
    for label, logits in enumerate(classifier.run(classifier.input(picture))[0].numpy()):
        own = np.asarray(Image.fromarray(logits).resize(picture.size, Image.Resampling.BILINEAR))
        classes[own > best] = label
        np.maximum(best, own, out=best)
    is_binary = len(classifier.classes) == 2
    mask = Image.fromarray(classes * np.uint8(255 if is_binary else 1))
    if not is_binary:
        mask.putpalette(PALETTE.tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    names = (f"{path.stem}{f'-{number}' * (number > 1)}.png" for number in count(1))
    free = next(own for own in map(path.with_name, names) if not own.exists())
    mask.save(free)
    return free
