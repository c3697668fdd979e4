"""Recordings of event sensors, raw or as frames of counts. SpikingJelly parses the formats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedsys.data.names import abridge
from fedsys.data.readers.axes import arrange, guess_axes
from fedsys.data.readers.base import Request, Unclear, replaceable
from fedsys.data.readers.cache import Decoded, Decoder, Sample, decode_files
from fedsys.data.readers.listing import File
from fedsys.errors import InputError

SUFFIXES = {".aedat", ".bin", ".npy", ".npz"}
TIME_BINS = 10
MAX_SENSOR = 65_536
ATIS_EVENT_BYTES = 5
ATIS_OVERFLOW_ROW = 240
ATIS_OVERFLOW_TIME = 1 << 13
POLARITIES = ({0, 1}, {-1, 1}, {0, 255})
Events = Mapping[str, np.ndarray]
"""The time `t` and the place `x` of each event. A camera's also have `y` and the polarity `p`."""


def decode_recordings(files: Sequence[File], request: Request) -> Decoded:
    """The first file that can be read tells what all are: frames, a camera's events or an ear's."""
    first = read_first(request, files)
    if isinstance(first, np.ndarray):
        return decode_files(request.require_path(), files, _make_frame_decoder(first, request))
    request.heed("time_bins", "sensor_size")
    bins = request.time_bins or TIME_BINS
    shape: tuple[int, ...] = (bins, 2, request.side, request.side)
    if first and "y" not in first:
        ears = (events for events in _read_each(files, request) if isinstance(events, Mapping))
        request = settle_channels(ears, request)
        shape = (bins, request.sensor_size or 1)

    def decode(file: File, sensor_size: float | None) -> Sample:
        events = _read(file, request)
        if isinstance(events, np.ndarray) or ("y" in events) != (len(shape) == 4):
            refusal = Unclear if request.rules.strict else InputError
            raise refusal(_describe_unlike(file))
        return count_events(events, file.location, request, sensor_size)

    decoder = Decoder(("recordings", request.rules.number), shape, np.uint16, decode)
    result = decode_files(request.require_path(), files, decoder, request.sensor_size)
    if result.scale > request.side:  # other recordings then have to be scaled down alike
        request.remarks.settled["data.sensor_size"] = int(result.scale)
    within = f" within {result.scale:.0f} x {result.scale:.0f}" if result.scale else ""
    request.remarks.notes.append(f"Events{within} are counted in {bins} parts of time.")
    return result


def _make_frame_decoder(first: np.ndarray, request: Request) -> Decoder[File]:
    """For files that hold an array each, as SpikingJelly leaves them."""
    where = f"The first file in {request.path}"
    axes = guess_axes(request, first[None], where)
    model = arrange(first[None], axes, where, request)[0]

    def decode(file: File, _: float | None) -> Sample:
        values = _read(file, request)
        if not isinstance(values, np.ndarray):
            raise Unclear(_describe_unlike(file))
        values = arrange(values[None], axes, file.location, request)[0]
        if values.shape != model.shape:
            raise Unclear(
                f"{file.location} has the shape {values.shape}, and the first has {model.shape}. "
                "If only their lengths differ, set data.time_bins."
            )
        return Sample(values)

    dtype = np.uint8 if model.ndim == 3 else np.float32
    return Decoder(("frames", axes, request.white_level), model.shape, dtype, decode)


def _describe_unlike(file: File) -> str:
    return f"{file.location} is another kind of recording. Leave one kind out with data.ignore."


@replaceable
def read_first(request: Request, files: Sequence[File]) -> Events | np.ndarray | None:
    return next(_read_each(files, request), None)


def _read_each(files: Sequence[File], request: Request) -> Iterator[Events | np.ndarray]:
    for file in files:
        with suppress(InputError):  # it is named when it is decoded
            yield _read(file, request)


def _read(file: File, request: Request) -> Events | np.ndarray:
    try:
        with file.open() as stream:
            if file.suffix not in (".npy", ".npz"):
                return interpret(request, _parse(stream.read(), file.suffix), file.suffix)
            found = interpret(request, np.load(stream, allow_pickle=False), file.suffix)
            is_plain = isinstance(found, np.ndarray) and not found.dtype.names
            return found if is_plain else extract_events(found)
    except Exception as error:  # NumPy, zipfile and the parsers raise errors of many kinds
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file.location} cannot be read as events: {cause}.") from None


def extract_events(events: np.ndarray | Events) -> Events:
    """From a structured array, as Tonic has them, or a mapping, as SpikingJelly has."""
    names = set(events.dtype.names or () if isinstance(events, np.ndarray) else events.keys())
    if not set("txyp" if "y" in names else "tx") <= names:
        raise ValueError("it lacks the fields t, x, y and p, or for sound t and x")
    return {name: np.asarray(events[name], np.float64).ravel() for name in "txyp" if name in names}


@replaceable
def interpret(request: Request, found: Any, suffix: str) -> Any:
    """The events or the frames among all that a file holds."""
    if suffix == ".bin":  # the row 240 is no event: it says that the clock has run over
        markers = found["y"] == ATIS_OVERFLOW_ROW
        events = {**found, "t": found["t"] + ATIS_OVERFLOW_TIME * markers.cumsum()}
        return {name: values[~markers] for name, values in events.items()}
    if isinstance(found, Mapping) and "t" not in found:
        return found.get("frames", next(iter(found.values())) if len(found) == 1 else found)
    return found


def _parse(data: bytes, suffix: str) -> Events:
    if suffix == ".bin" and len(data) % ATIS_EVENT_BYTES:
        raise ValueError("it is cut short, or is not in N-MNIST's format of five bytes an event")
    if suffix == ".aedat" and not data.startswith(b"#!AER-DAT3"):
        raise ValueError("of AEDAT only version 3 is read. Load it with Tonic, as a torch Dataset")

    from spikingjelly.datasets.utils import load_aedat_v3, load_ATIS_bin  # slow to import

    with TemporaryDirectory() as scratch:  # the parsers take only a name, which a zip has not
        path = Path(scratch, "recording")
        path.write_bytes(data)
        return load_ATIS_bin(path) if suffix == ".bin" else load_aedat_v3(path)


def settle_channels(recordings: Iterable[Events], request: Request) -> Request:
    """Recordings of sound have as many channels as any of them reaches, if no setting says."""
    if request.sensor_size:
        return request
    reach = max(np.nan_to_num(events["x"]).max(initial=0) for events in recordings)
    size = request.remarks.settled["data.sensor_size"] = min(int(reach) + 1, MAX_SENSOR)
    return request._replace(sensor_size=size)


def count_events(events: Events, where: str, request: Request, sensor_size: float | None) -> Sample:
    """Counts in equal parts of the recording: T x 2 x side x side, or for sound T x channels.

    A camera that is larger than the side is scaled down to it, and a smaller one is padded.
    """
    side, bins = request.side, request.time_bins or TIME_BINS
    t, x = (events[name].astype(np.float64) for name in "tx")
    y, polarity = (events.get(name, 0 * t).astype(np.float64) for name in "yp")
    if not len(t) or not len(t) == len(x) == len(y) == len(polarity):
        raise InputError(f"{where} holds no events, or not as many times as places.")
    # Other bytes parse as events too, but their times run backwards as often as forwards.
    backwards = (np.diff(t) < 0).sum() > len(t) / 4
    if backwards or not np.isfinite([t, x, y]).all() or min(x.min(), y.min()) < 0:
        raise InputError(f"{where} is no recording: its events are out of order or out of range.")
    _check_polarities(set(np.unique(polarity).tolist()), "y" in events, where, request)
    padded = side if "y" in events else 0
    own_size = max(padded, int(max(x.max(), y.max())) + 1)
    if sensor_size and own_size > max(padded, sensor_size):
        refusal = Unclear if request.rules.strict else InputError
        raise refusal(f"{where} has events beyond data.sensor_size. Raise it to {own_size}.")
    size = max(padded, sensor_size or own_size)
    parts = np.minimum((t - t.min()) * bins // (np.ptp(t) or 1), bins - 1)
    if "y" not in events:
        counts = np.histogram2d(parts, x, (np.arange(bins + 1), np.arange(size + 1)))[0]
        return Sample(_clip_counts(counts))

    from spikingjelly.datasets.utils import integrate_events_segment_to_frame  # slow to import

    x = x * side // size
    y = y * side // size
    frames = [
        integrate_events_segment_to_frame(x[part], y[part], polarity[part] > 0, side, side)
        for part in (parts == number for number in range(bins))
    ]
    return Sample(_clip_counts(np.stack(frames)), own_size)


def _check_polarities(codes: set[float], is_camera: bool, where: str, request: Request) -> None:
    if not any(codes <= pair for pair in POLARITIES) if is_camera else len(codes) > 1:
        remedy = "Save OFF as 0 and ON as 1" if is_camera else "Give each its own channels in x"
        request.doubt(
            f"{where} has the polarities {abridge(f'{code:g}' for code in sorted(codes))}, which "
            f"would be counted as one. {remedy}."
        )


def _clip_counts(values: np.ndarray) -> np.ndarray:
    return values.clip(0, np.iinfo(np.uint16).max).astype(np.uint16)
