"""Picture files as arrays."""

import re
import sys
import warnings
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import numpy as np
import PIL
from PIL import Image, ImageOps, UnidentifiedImageError

from fedsys.data.readers.base import Request
from fedsys.data.readers.cache import Decoder, Sample
from fedsys.data.readers.listing import File
from fedsys.errors import InputError
from fedsys.system.quota import require_memory

FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
SUFFIXES = {".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".avif", ".gif", ".heic", ".heif"}  # some not read, but not passed over in silence
MAX_PIXELS = 80_000_000
WHITE_LEVELS = (1, 255, 4095, 65535)
DEEP_COLOUR = "fedsys.deep_colour"
"""The key in a picture's `info` of its 16-bit values, of which Pillow keeps only the top 8."""


@dataclass(frozen=True)
class Conversion:
    """How a picture's values become 8 bits."""

    white_level: float | None = None
    """The value of white in a deep picture. Without it, the picture's brightest value decides."""
    formats: ClassVar[tuple[str, ...]] = FORMATS
    """Those that a data set's files may have."""

    def find_deep_values(self, picture: Image.Image) -> np.ndarray | None:
        """Those of a picture of 16 or 32 bits, which Pillow's convert() would clip or darken."""
        if picture.mode.startswith(("I", "F")):
            return np.asarray(picture)
        return picture.info.get(DEEP_COLOUR)

    def to_rgb(self, picture: Image.Image, where: str) -> Image.Image:
        if (values := self.find_deep_values(picture)) is not None:
            scaled = _scale(values, where, self.white_level or _find_white_level(values))
            if picture.mode == "RGBA":
                scaled.putalpha(picture.getchannel("A"))
            picture = scaled
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert("RGB")

    def to_sample(self, picture: Image.Image, where: str, side: int) -> Sample:
        values = self.find_deep_values(picture)
        own_level = 0.0 if values is None else _find_white_level(values)
        return Sample(resize(self.to_rgb(picture, where), side), own_level)


def make_picture_decoder(request: Request) -> Decoder[File]:
    conversion, side = request.rules.choose(Conversion), request.side

    def decode(file: File, white_level: float | None) -> Sample:
        picture = open_picture(file, conversion.formats)
        return conversion(white_level).to_sample(picture, file.location, side)

    identity = ("pictures", PIL.__version__, request.rules.number)
    return Decoder(identity, (side, side, 3), np.uint8, decode)


def read_picture(file: File, conversion: Conversion = Conversion()) -> Image.Image:
    """The picture as 8-bit RGB, upright, with anything transparent laid on white."""
    return conversion.to_rgb(open_picture(file, FORMATS), file.location)


def open_picture(file: File, formats: tuple[str, ...]) -> Image.Image:
    try:
        with file.open() as stream:
            return load_picture(stream, formats)
    except Image.DecompressionBombError:
        raise InputError(f"{file.location} has over {MAX_PIXELS:,} pixels. Shrink it.") from None
    except UnidentifiedImageError:
        listed = ", ".join(formats)
        if Image.registered_extensions().get(file.suffix) in formats:
            raise InputError(f"{file.location} is damaged, or is none of {listed}.") from None
        raise InputError(f"{file.location} is none of {listed}. Convert it.") from None
    except Exception as error:  # Pillow's decoders and zipfile raise errors of many kinds
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file.location} cannot be read: {cause}.") from None


def load_picture(stream: IO[bytes], formats: tuple[str, ...] | None = None) -> Image.Image:
    with warnings.catch_warnings(action="ignore"):
        picture = Image.open(stream, formats=formats)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        has_low_bytes = (
            picture.mode in ("RGB", "RGBA") and _swap_bytes(picture.tile) != picture.tile
        )
        upright = ImageOps.exif_transpose(picture)
        if has_low_bytes:
            again = Image.open(stream, formats=formats)
            again.tile = _swap_bytes(again.tile)
            low = np.asarray(ImageOps.exif_transpose(again))
            upright.info[DEEP_COLOUR] = (np.asarray(upright, np.uint16) << 8 | low)[..., :3]
        return upright


def _swap_bytes(tiles: list[Any]) -> list[Any]:
    """Told the opposite order of bytes, Pillow's decoders keep the low byte of 16-bit colour."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swap(args: Any) -> Any:
        if isinstance(args, tuple):
            return tuple(map(swap, args))
        is_deep = isinstance(args, str) and re.fullmatch("RGB[AX]?;16[BLN]", args)
        return args[:-1] + opposite[args[-1]] if is_deep else args

    return [tile._replace(args=swap(tile.args)) for tile in tiles]


def is_picture(file: File) -> bool:
    """By its first bytes, for a file whose suffix does not say."""
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            Image.open(stream, formats=FORMATS)
    except Exception:  # as in open_picture
        return False
    return True


def _find_white_level(values: np.ndarray) -> float:
    """The usual range that a deep picture fills, or else its brightest value."""
    peak = max(float(np.nan_to_num(values, posinf=0).max()), 0)
    if peak <= 1:
        return 1
    return next((level for level in WHITE_LEVELS if level / 17 < peak <= level), peak)


def _scale(values: np.ndarray, where: str, white_level: float) -> Image.Image:
    values = values.astype(np.float32) / white_level
    # Resampling leaves a little undershoot, which is clipped.
    if not np.isfinite(values).all() or values.min() < -0.05:
        raise InputError(f"{where} has negative or missing values. Save it with 0 for black.")
    scaled = (255 * values.clip(0, 1)).round().astype(np.uint8)
    if np.ptp(values) and (scaled.max() == 0 or scaled.min() == 255):
        raise InputError(
            f"{where} comes out blank where white is {white_level:g}. Set data.white_level, "
            "or save all the pictures on one scale."
        )
    return Image.fromarray(scaled)


def resize(picture: Image.Image, side: int) -> np.ndarray:
    """The whole picture as a side x side x C array, with no cropping."""
    return np.atleast_3d(np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR)))


def resize_all(pixels: np.ndarray, side: int) -> np.ndarray:
    """N x H x W x C images, with one or three channels, at N x side x side x C."""
    if pixels.shape[1:3] == (side, side):
        return pixels
    needed = 2 * len(pixels) * side**2 * pixels.shape[3]  # the pictures, and then their stack
    require_memory(needed, f"The data at {side} x {side}", "Lower data.image_size.")
    planes = pixels[..., 0] if pixels.shape[3] == 1 else pixels
    return np.stack([resize(Image.fromarray(image), side) for image in planes])
