"""A camera's own threshold, from scenes in which nothing is amiss."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from fedsys.errors import InputError
from fedsys.system.terminal import log, printable
from fedsys.watching.detector import Detector
from fedsys.watching.video import Address, Recording


def calibrate(detector: Detector, scenes: Path, false_alarms: float, rate: float) -> Detector:
    leads = [detector.measure(picture) for picture in read_scenes(scenes, rate)]
    if not leads:
        raise InputError(f"{scenes} has no pictures or videos that can be read.")
    if false_alarms * (len(leads) + 1) < 1:
        log.warning(
            "%d quiet scenes cannot vouch for %g%% false alarms. That takes %d.",
            *(len(leads), 100 * false_alarms, math.ceil(1 / false_alarms) - 1),
        )
    if (alarming := sum(lead > detector.threshold for lead in leads)) > len(leads) / 2:
        log.warning(
            "%s takes %d of the %d quiet scenes for %s, so it may now miss a real one.",
            *(printable(detector.name), alarming, len(leads), printable(detector.alarm)),
        )
    # A still scene scores alike in every frame, and just above that any passer-by would be a fire.
    floor = min(detector.threshold, 0.0)
    return detector._replace(threshold=max(choose_threshold(leads, false_alarms), floor))


def choose_threshold(leads: Sequence[float], false_alarms: float) -> float:
    """The k-th highest of n, which another scene like them exceeds with a chance of k/(n + 1)."""
    rank = math.floor(false_alarms * (len(leads) + 1) + 1e-9)
    return sorted(leads)[-min(max(rank, 1), len(leads))]


def read_scenes(path: Path, rate: float) -> Iterator[Image.Image]:
    """Of a picture or a recording, or of all those in a folder."""
    if not path.is_dir():
        yield from _read_file(path, rate)
        return
    for file in sorted(path.rglob("[!.]*")):
        try:
            yield from _read_file(file, rate) if file.is_file() else ()
        except InputError as error:
            log.warning("Skipped: %s", error)


def _read_file(path: Path, rate: float) -> Iterator[Image.Image]:
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"):
        yield from (frame.picture for frame in Recording(Address(str(path.absolute()))).read(rate))
        return
    try:
        with Image.open(path) as picture:
            upright = ImageOps.exif_transpose(picture).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{printable(str(path))} cannot be read: {error}") from None
    yield upright
