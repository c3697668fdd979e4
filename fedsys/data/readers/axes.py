"""What an array's axes mean: pictures, event frames, time series or rows."""

import numpy as np

from fedsys.data.readers.base import Request, Unclear, replaceable
from fedsys.data.readers.pictures import resize_all
from fedsys.data.readers.tokens import TOKENS, check_tokens
from fedsys.errors import InputError

PICTURES, FRAMES, SERIES = "NHWC", "NTCHW", "NTC"
ROWS = "NF"
MAX_FEATURES = 65_536
MAX_CHANNELS = 4
"""Of a frame. A longer axis is more likely one of space or of time."""
MAX_COUNT = 31
"""Bytes that never exceed this are counts of spikes, and too dark for a picture."""


def find_order(axes: str) -> str:
    """The order in which samples with these axes are kept. Raises ValueError if there is none."""
    if axes == TOKENS:
        return axes
    for order in (PICTURES, FRAMES, SERIES, ROWS):
        if axes.startswith("N") and sorted(axes) in (sorted(order), sorted(order.replace("C", ""))):
            return order
    raise ValueError("it should be N and then F, L, HW, HWC, TC, THW or TCHW, in any order")


@replaceable
def guess_axes(request: Request, x: np.ndarray, where: str) -> str:
    """The axes of the training samples. The other splits follow them."""
    request.heed("axes")
    if request.axes:
        return request.axes
    if x.ndim == 2:
        return ROWS
    if x.ndim == 3:
        return _tell_pictures_from_series(x, where, request)
    if x.ndim == 5:
        _check_channels_come_first(x, where, request)
    return FRAMES if x.ndim == 5 else PICTURES


def _tell_pictures_from_series(x: np.ndarray, where: str, request: Request) -> str:
    square = x.shape[1] == x.shape[2]
    if x.dtype == np.uint8 and (square or x.max(initial=0) > MAX_COUNT):
        return PICTURES
    if square and request.white_level:
        return PICTURES
    if square:
        raise InputError(
            f"{where} is {x.dtype}, {x.shape}. Pictures must be uint8, or data.white_level must "
            "give the value of white. If these are time series, set data.axes=NTC."
        )
    request.remarks.notes.append(f"{where} is read as time series, as by data.axes=NTC.")
    return SERIES


def _check_channels_come_first(x: np.ndarray, where: str, request: Request) -> None:
    _, first, second, _, last = x.shape
    if last <= MAX_CHANNELS and last < second:
        raise InputError(
            f"{where} is {x.shape}, with its channels last, it seems, and frames are N x T x C x "
            "H x W. Set data.axes=NTHWC, or NTCHW if they are as they should be."
        )
    if second > MAX_CHANNELS:
        request.doubt(
            f"{where} would be {first} time steps of {second} channels. Set data.axes=NCTHW if "
            "it is the other way round, or NTCHW if that is right."
        )


def arrange(x: np.ndarray, axes: str, where: str, request: Request) -> np.ndarray:
    """The samples in the order of axes, and at the size, at which they are kept."""
    if axes == TOKENS:
        return check_tokens(x, where)
    order = find_order(axes)
    given = f"It is {x.dtype}, {x.shape}."
    if order == ROWS:
        if x.ndim != 2 or x.dtype.kind not in "biuf" or not x.size or x.shape[1] > MAX_FEATURES:
            raise InputError(f"{where} must be N rows of 1 to {MAX_FEATURES:,} numbers. {given}")
        return narrow_numbers(x, where)
    if axes == PICTURES and x.ndim == 3:
        axes = "NHW"
    x = transpose(x, axes, order)
    if order == PICTURES:
        x = scale_to_bytes(request, x)
        usable = x.dtype == np.uint8 and x.ndim == len(order) and x.shape[3] in (1, 3)
    else:
        usable = x.ndim == len(order) and x.dtype.kind in "biuf" and bool(np.isfinite(x).all())
    if not x.size or not usable:
        raise InputError(
            f"{where} must be uint8 images of N x H x W x 3 (or x 1), or finite event frames of "
            f"N x T x C x H x W, or time series of N x T x C. {given} For axes in another order, "
            "set data.axes, and for pictures of another type data.white_level."
        )
    if order == PICTURES:
        return resize_all(x, request.side)
    request.heed("time_bins")
    x = _bin_time(x, request.time_bins, where)
    return _pad_to_square(x) if order == FRAMES else x


def narrow_numbers(x: np.ndarray, where: str, limit: float = 1e30) -> np.ndarray:
    """N x F as float32, which has to keep a column's values apart. NaN is a gap."""
    high, low = (end.reduce(x).astype(np.float64) for end in (np.fmax, np.fmin))
    size, span = np.maximum(high, -low), high - low
    if (size > limit).any():
        raise InputError(
            f"{where} has values of up to {np.nanmax(size):g}, and the limit is {limit:g}. Save "
            "them in a larger unit, and a gap as NaN."
        )
    narrowed = x.astype(np.float32)
    blurred = (span > 1e-12 * size) & (np.fmax.reduce(abs(narrowed - x)) > 0.01 * span)
    for place in np.flatnonzero(blurred):
        raise InputError(
            f"{where} has values from {low[place]:.15g} to {high[place]:.15g}, which a network's "
            "seven digits cannot tell apart. Subtract an offset, or leave it out with data.ignore."
        )
    return narrowed


def transpose(x: np.ndarray, axes: str, order: str) -> np.ndarray:
    """With a channel added if it has none. An array that these axes do not fit stays as it is."""
    if x.ndim != len(axes):
        return x
    x = x if "C" in axes else x[..., None]
    return x.transpose([f"{axes}C".index(axis) for axis in order])


@replaceable
def scale_to_bytes(request: Request, x: np.ndarray) -> np.ndarray:
    """Pictures from 0 to `data.white_level`, as bytes. A white beyond a byte is for deeper ones."""
    white = request.white_level
    if not white or x.dtype.kind not in "biuf" or not x.size:
        return x
    if x.dtype == np.uint8 and not x.max() <= white <= 255:
        return x
    if not (x.min() >= 0 and x.max() <= white):
        raise Unclear(
            f"The pictures have values from {x.min():g} to {x.max():g}, and data.white_level says "
            f"0 to {white:g}. Correct one of them."
        )
    request.heed("white_level")
    if x.dtype == np.uint8 and white == 255:
        return x
    return (x * np.float32(255 / white)).round().astype(np.uint8)


def _bin_time(x: np.ndarray, bins: int | None, where: str) -> np.ndarray:
    """The sums over equal parts of the time axis."""
    steps = x.shape[1]
    if bins is None or bins == steps:
        return x
    if bins > steps:
        raise InputError(f"{where} has only {steps} time steps. Lower data.time_bins.")
    return np.add.reduceat(x, np.arange(bins) * steps // bins, axis=1, dtype=np.float32)


def _pad_to_square(frames: np.ndarray) -> np.ndarray:
    """Resizing would blur the events, so frames keep their size, and are padded with none."""
    height, width = frames.shape[3:]
    side = max(height, width)
    return np.pad(frames, [(0, 0)] * 3 + [(0, side - height), (0, side - width)])
