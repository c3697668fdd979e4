"""Mask files as a class for each pixel, lined up with their pictures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps

from fedsys.data.readers.base import Request, Unclear
from fedsys.data.readers.cache import Decoder, Sample, decode_items, hash_text
from fedsys.data.readers.listing import File
from fedsys.data.readers.mask_values import GREY, NONE, Value, number_values, parse_values
from fedsys.data.readers.pictures import FORMATS, Conversion, open_picture
from fedsys.errors import InputError
from fedsys.system.quota import require_memory

MAX_VALUES = 256
TABLE_BYTES = MAX_VALUES * 2 * 4
"""In the cache, a mask is the table of its values, and then each pixel's row in that."""
LOSSY = (".jpg", ".jpeg", ".jfif")
RINGING = 24
"""How far JPEG moves a colour, away from the edges."""
ORIENTATION = ExifTags.Base.Orientation


class Pair(NamedTuple):
    picture: File
    mask: File


def decode_masks(
    request: Request, pairs: Sequence[Pair]
) -> tuple[np.ndarray, tuple[str, ...], dict[int, str]]:
    """N x side x side classes, their names, and why some masks could not be read."""
    side = request.side
    require_memory(2 * len(pairs) * side**2, "The masks", "Lower data.image_size.")
    listed, void = parse_values(request)
    levels = [*(listed or [Value(0), Value(255)]), *void]
    decoder: Decoder[Pair] = Decoder(
        ("masks", PIL.__version__, levels),
        (TABLE_BYTES + side**2,),
        np.uint8,
        lambda pair, _: _decode(pair, side, levels),
    )
    stamps = (ascii([(file.name, file.stamp) for file in pair]) for pair in pairs)
    keys = np.fromiter(map(hash_text, stamps), np.uint64)
    rows, problems, _ = decode_items(str(request.require_path().resolve()), pairs, keys, decoder)
    if len(problems) == len(pairs):
        raise InputError(f"No mask can be read: {problems[0]}")

    masks = np.zeros((len(pairs), side, side), np.uint8)
    tables: dict[int, list[Value]] = {}
    for place in (place for place in range(len(pairs)) if place not in problems):
        (row,) = rows[place : place + 1].read()
        table = row[:TABLE_BYTES].view(np.int32).reshape(-1, 2)
        tables[place] = [Value(*value) for value in table[table.max(1) > NONE].tolist()]
        masks[place] = row[TABLE_BYTES:].reshape(side, side)
    found = {value: pairs[n].mask for n in reversed(tables) for value in tables[n]}
    numbers, classes = number_values(request, {v: file.location for v, file in found.items()})
    for place, values in tables.items():
        masks[place] = np.array([numbers[value] for value in values], np.uint8)[masks[place]]
    return masks, classes, problems


def _decode(pair: Pair, side: int, levels: list[Value]) -> Sample:
    mask = _line_up(open_picture(pair.mask, (*FORMATS, "GIF")), pair)
    table, places = _list_values(mask, pair.mask.location)
    table, places = _sharpen(table, places, levels, pair.mask)
    if len(table) > MAX_VALUES:
        raise Unclear(
            f"{pair.mask.location} has {len(table):,} different values. If it is a mask with soft "
            "edges, list each class's colour in data.mask_values, or save it with hard ones."
        )
    padded = np.full((MAX_VALUES, 2), NONE, np.int32)
    padded[: len(table)] = table
    return Sample(np.append(padded.view(np.uint8), pick_nearest(places, side).astype(np.uint8)))


def pick_nearest(masks: np.ndarray, side: int) -> np.ndarray:
    """The last two axes at side x side: the pixel under the centre of each new one."""
    rows, columns = ((2 * np.arange(side) + 1) * n // (2 * side) for n in masks.shape[-2:])
    return masks[..., rows[:, None], columns]


def _line_up(mask: Image.Image, pair: Pair) -> Image.Image:
    """Some tools draw on a photograph as it is stored, and others as its camera turns it."""
    (stored, turn), (_, own_turn) = map(_read_header, pair)
    upright = stored[::-1] if turn > 4 else stored
    if turn > 1 and own_turn == 1 and _have_one_shape(mask.size, stored):
        if _have_one_shape(mask.size, upright):
            raise Unclear(
                f"{pair.picture.location} is turned or mirrored by its EXIF orientation, and its "
                "mask could have been drawn either way. Save both upright, or use data.ignore."
            )
        mask.getexif()[ORIENTATION] = turn
        return ImageOps.exif_transpose(mask)
    if not _have_one_shape(mask.size, upright):
        raise Unclear(
            f"{pair.mask.location} is {mask.width} x {mask.height}, and its picture has other "
            f"proportions, at {upright[0]} x {upright[1]}. Save them alike, or use data.ignore."
        )
    return mask


def _read_header(file: File) -> tuple[tuple[int, int], int]:
    """Its size as it is stored, and its EXIF orientation."""
    try:
        with file.open() as stream, Image.open(stream, formats=(*FORMATS, "GIF")) as picture:
            turn = picture.getexif().get(ORIENTATION, 1)
            turn = turn if turn in range(1, 9) else 1
            is_turned = picture.format == "TIFF" and turn > 4  # Pillow gives its upright size
            return (picture.size[::-1] if is_turned else picture.size), turn
    except Exception:  # as in open_picture
        raise InputError(f"{file.location} cannot be read.") from None


def _have_one_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """But for the rounding of the smaller one to whole pixels."""
    (width, height), (wider, higher) = sorted((size, other), key=math.prod)
    return abs(width * higher - height * wider) < max(wider, higher)


def _list_values(mask: Image.Image, where: str) -> tuple[np.ndarray, np.ndarray]:
    """The number and the colour of each value that occurs, and each pixel's place among them."""
    deep = Conversion().find_deep_values(mask)
    if deep is not None and (deep.ndim == 2 or not np.ptp(deep, 2).any()):
        numbers, places = np.unique(np.atleast_3d(deep)[..., 0], return_inverse=True)
        if not np.all((numbers >= 0) & (numbers < 2**31) & (numbers == numbers.round())):
            raise Unclear(f"{where} has fractions or negative values. Save whole numbers from 0.")
        return np.stack([numbers.astype(int), np.full(len(numbers), NONE)], 1), places
    painted = _paint_on_black(mask)
    if mask.mode == "P":
        indices, first, places = np.unique(np.asarray(mask), True, True)
        colours = painted.flat[first]
        if np.ptp(np.reshape(mask.getpalette() or [0, 0, 0], (-1, 3)), 1).any():
            return np.stack([indices, colours], 1), places
        if len(set(colours)) < len(indices):  # it was saved without a palette
            return np.stack([indices, GREY * indices.astype(int)], 1), places
    colours, places = np.unique(painted, return_inverse=True)
    return _tabulate(colours), places


def _tabulate(colours: np.ndarray) -> np.ndarray:
    return np.stack([np.where(colours % GREY, NONE, colours // GREY), colours], 1)


def _paint_on_black(mask: Image.Image) -> np.ndarray:
    """As 0xRRGGBB. What is transparent is the background, and black paint on that is white."""
    rgba = np.asarray(mask.convert("RGBA"), np.int32)
    rgb, alpha = rgba[..., :3], rgba[..., 3:]
    if not alpha.all():
        paint = rgb if (rgb * alpha).any() else np.full_like(rgb, 255)
        rgb = paint * (2 * alpha > alpha.max())
    return rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]


def _sharpen(
    table: np.ndarray, places: np.ndarray, levels: list[Value], file: File
) -> tuple[np.ndarray, np.ndarray]:
    """JPEG and smoothing leave other values along the edges. Each becomes the nearest level."""
    numbers, colours = table.T
    wanted = np.array([v.number * GREY if v.colour == NONE else v.colour for v in levels])
    strays = ~np.isin(colours, wanted)
    is_lossy = file.suffix in LOSSY and strays.any()
    # Class numbers are small, and classes that are spread over the greys have areas of their own.
    is_bright = (numbers == NONE) | (numbers > 190)
    is_smooth = strays.sum() > 2 and (strays & is_bright).any()
    if not (is_lossy or is_smooth) or not np.array_equal(table, _tabulate(colours)):
        return table, places
    found, sought = (
        np.stack([own >> 16, own >> 8 & 255, own & 255], 1) for own in (colours, wanted)
    )
    are_close = np.abs(sought[:, None] - sought).max(2) < 2 * RINGING
    if are_close.sum() > len(levels) or (found.max() < RINGING and strays.any()):
        if is_lossy:
            raise Unclear(f"{file.location} is a JPEG, which blurs class numbers. Save it as PNG.")
        return table, places
    nearest = np.square(found[:, None] - sought).sum(2).argmin(1)
    is_far = (np.abs(found - sought[nearest]).max(1) > RINGING)[places]
    if not _lie_along_edges(is_far, nearest[places], found.sum(1)[places]):
        return table, places  # it has other classes, or is no mask
    used, renumbered = np.unique(nearest, return_inverse=True)
    return _tabulate(wanted[used]), renumbered[places]


def _lie_along_edges(chosen: np.ndarray, classes: np.ndarray, brightness: np.ndarray) -> bool:
    """Whether the chosen pixels are a narrow band, with a slope across it."""
    edges = sum(np.count_nonzero(np.diff(classes, axis=axis)) for axis in (0, 1))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(brightness, 1), (3, 3))
    flat = np.count_nonzero(np.ptp(windows[chosen], (1, 2)) <= RINGING / 2)
    is_narrow = chosen.sum() <= min(edges * (6 + max(chosen.shape) / 64), 0.4 * chosen.size)
    return bool(is_narrow and flat <= 0.05 * chosen.sum())
