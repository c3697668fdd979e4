"""A sheet of pictures whose PNG also holds its captions as text, with each picture's place."""

import io
import json
from collections.abc import Sequence
from typing import NamedTuple

from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

KEY = "fedsys-captions"
MAX_STRIPS, MAX_PANELS = 12, 8

Box = tuple[int, int, int, int]
"""Left, top, width and height."""


class Strip(NamedTuple):
    """The views of one sample."""

    title: str
    panels: dict[str, Box]
    """By caption."""

    def move_down(self, pixels: int) -> "Strip":
        moved = {name: (x, y + pixels, w, h) for name, (x, y, w, h) in self.panels.items()}
        return self._replace(panels=moved)


def note_strips(sheet: Image, strips: Sequence[Strip]) -> Image:
    sheet.info[KEY] = json.dumps(strips)
    return sheet


def read_strips(sheet: Image) -> list[Strip]:
    """There are none if the sheet has no sound notes, as an older or an edited one has not."""
    try:
        strips = [
            Strip(str(title), {name: _check_box(sheet, *box) for name, box in panels.items()})
            for title, panels in json.loads(sheet.info[KEY])
        ]
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return []
    fits = len(strips) <= MAX_STRIPS and all(0 < len(s.panels) <= MAX_PANELS for s in strips)
    return strips if fits else []


def encode_png(picture: Image) -> bytes:
    notes, png = PngInfo(), io.BytesIO()
    if KEY in picture.info:
        notes.add_text(KEY, picture.info[KEY])
    picture.save(png, "PNG", pnginfo=notes)
    return png.getvalue()


def _check_box(sheet: Image, x: int, y: int, w: int, h: int) -> Box:
    inside = 0 <= x < x + w <= sheet.width and 0 <= y < y + h <= sheet.height
    if not (inside and all(isinstance(number, int) for number in (x, y, w, h))):
        raise ValueError
    return x, y, w, h
