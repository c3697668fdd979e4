"""Raw recordings of event sensors, as frames of counts. SpikingJelly parses the formats."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedsys.data.decoded import Decoder, Sample
from fedsys.data.listing import File
from fedsys.errors import InputError

SUFFIXES = {".aedat", ".bin", ".npy", ".npz"}
TIME_BINS = 10
ATIS_EVENT_BYTES = 5
Events = Mapping[str, np.ndarray]


def recording_decoder(side: int, bins: int) -> Decoder[File]:
    def decode(file: File, sensor_size: float | None) -> Sample:
        return as_frames(read_events(file), file.location, side, bins, sensor_size)

    return Decoder(("recordings",), (bins, 2, side, side), np.uint16, decode)


def read_events(file: File) -> Events:
    """The time `t`, the place `x` and `y`, and the polarity `p` of each event."""
    try:
        with file.open() as stream:
            if file.suffix in (".npy", ".npz"):
                return columns_of(np.load(stream, allow_pickle=False))
            return _parsed(stream.read(), file.suffix)
    except Exception as error:  # NumPy, zipfile and the parsers raise errors of many kinds
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file.location} cannot be read as events: {cause}.") from None


def columns_of(events: np.ndarray | Events) -> Events:
    """From a structured array, as Tonic has them, or a mapping, as SpikingJelly has."""
    names = events.dtype.names or () if isinstance(events, np.ndarray) else events.keys()
    if not set("txyp") <= set(names):
        raise ValueError("it lacks the fields t, x, y and p")
    return {name: np.asarray(events[name]) for name in "txyp"}


def _parsed(data: bytes, suffix: str) -> Events:
    if suffix == ".bin" and len(data) % ATIS_EVENT_BYTES:
        raise ValueError("it is cut short, or is not in N-MNIST's format of five bytes an event")
    if suffix == ".aedat" and not data.startswith(b"#!AER-DAT3"):
        raise ValueError("of AEDAT only version 3 is read. Load it with Tonic, as a torch Dataset")

    from spikingjelly.datasets.utils import load_aedat_v3, load_ATIS_bin  # slow to import

    with TemporaryDirectory() as scratch:  # the parsers take only a name, which a zip has not
        path = Path(scratch, "recording")
        path.write_bytes(data)
        return load_ATIS_bin(path) if suffix == ".bin" else load_aedat_v3(path)


def as_frames(
    events: Events, where: str, side: int, bins: int, sensor_size: float | None
) -> Sample:
    """T x 2 x side x side counts, in equal parts of the recording's length.

    A sensor that is larger than `side` is scaled down to it, and a smaller one is padded.
    """
    from spikingjelly.datasets.utils import integrate_events_segment_to_frame

    t, x, y, polarity = (events[name].astype(np.float64).reshape(-1) for name in "txyp")
    if not len(t) or not len(t) == len(x) == len(y) == len(polarity):
        raise InputError(f"{where} holds no events, or not as many times as places.")
    # Other bytes parse as events too, but their times run backwards as often as forwards.
    backwards = (np.diff(t) < 0).sum() > len(t) / 4
    if backwards or not np.isfinite([t, x, y]).all() or min(x.min(), y.min()) < 0:
        raise InputError(f"{where} is no recording: its events are out of order or out of range.")
    own_size = max(side, int(max(x.max(), y.max())) + 1)
    if sensor_size and own_size > max(side, sensor_size):
        raise InputError(f"{where} has events beyond data.sensor_size. Raise it to {own_size}.")
    size = max(side, sensor_size or own_size)
    x = x * side // size
    y = y * side // size
    parts = np.minimum((t - t.min()) * bins // (np.ptp(t) or 1), bins - 1)
    frames = [
        integrate_events_segment_to_frame(x[part], y[part], polarity[part] > 0, side, side)
        for part in (parts == number for number in range(bins))
    ]
    return Sample(np.stack(frames).clip(0, np.iinfo(np.uint16).max).astype(np.uint16), own_size)
