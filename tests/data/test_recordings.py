"""Raw recordings of event sensors."""

import struct
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from trees import atis_bytes, complaints, load

from fedsys.errors import InputError

pytestmark = pytest.mark.slow  # SpikingJelly's parsers take seconds to import
RNG = np.random.default_rng(0)
# Nothing happens in the second of the four parts.
T = np.sort([1000, 5000, *RNG.integers(1000, 2000, 100), *RNG.integers(3000, 5000, 100)])
EVENTS = {"t": T, "x": RNG.integers(8, size=202), "y": RNG.integers(6, size=202), "p": T % 2}


def counted(shrink=1):
    frames = np.zeros((4, 2, 8 // shrink, 8 // shrink))
    for t, x, y, p in zip(*EVENTS.values(), strict=True):
        frames[min((t - 1000) // 1000, 3), p, y // shrink, x // shrink] += 1
    return frames


def aedat_bytes(t, x, y, p):
    data = np.stack([x << 17 | y << 2 | p << 1 | 1, t], 1).astype("<u4").tobytes()
    header = struct.pack("<HHIIIIII", 1, 0, 8, 4, 0, len(t), len(t), len(t))
    return b"#!AER-DAT3.1\r\n#!END-HEADER\r\n" + header + data


@pytest.fixture
def recordings():
    for name in "ab":
        Path("data", name).mkdir(parents=True)
    Path("data/a/0.bin").write_bytes(atis_bytes(**EVENTS))
    Path("data/a/1.aedat").write_bytes(aedat_bytes(**EVENTS))
    np.savez("data/b/0.npz", **EVENTS | {"p": 2 * EVENTS["p"] - 1})
    np.save("data/b/1.npy", np.rec.fromarrays(list(EVENTS.values()), names=list(EVENTS)))


def test_every_format_gives_the_counts_of_brute_force(recordings):
    dataset = load(image_size=8, time_bins=4)
    assert np.array_equal(dataset.train.pixels, [counted()] * 4)
    assert complaints(dataset) == ""


def test_a_larger_sensor_is_scaled_down_alike_in_all_recordings(recordings):
    Path("data/b/corner.bin").write_bytes(atis_bytes([0, 1], [3, 3], [3, 3], [0, 0]))
    dataset = load(image_size=4, time_bins=4)
    assert np.array_equal(dataset.train.pixels[0], counted(shrink=2))
    assert dataset.train.pixels[-1].sum((0, 1))[1, 1] == 2
    assert dataset.remarks.settled == {"data.sensor_size": 8}
    with pytest.raises(InputError, match="Raise it to 8"):
        load(sensor_size=6)


def test_a_marker_of_overflow_is_no_event_and_advances_the_clock(recordings):
    marked = atis_bytes([0, 10, 20, 30], [1, 2, 0, 3], [1, 2, 240, 3], [0, 0, 0, 1])
    Path("data/a/0.bin").write_bytes(marked)
    dataset = load(image_size=8, time_bins=4)
    assert np.argwhere(dataset.train.pixels[0]).tolist() == [
        [0, 0, 1, 1],
        [0, 0, 2, 2],
        [3, 1, 3, 3],
    ]
    assert load(reader_version=2).remarks.settled == {"data.sensor_size": 241}


@pytest.mark.parametrize("codes", [(1, 2), (-1, 0)])
def test_polarities_that_would_fall_into_one_channel_are_refused(recordings, codes):
    np.savez("data/b/0.npz", **EVENTS | {"p": np.take(codes, EVENTS["p"])})
    with pytest.raises(InputError, match="OFF as 0 and ON as 1"):
        load()


def write_arrays(save):
    for name in ("a/0", "a/1", "b/0"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        save(f"data/{name}")


@pytest.mark.parametrize(
    "save",
    [lambda path: np.savez(path, frames=counted()), lambda path: np.save(path, counted())],
    ids=["npz", "npy"],
)
def test_files_of_frames_are_read_as_they_are(save):
    write_arrays(save)
    assert np.array_equal(load().train.pixels, [counted()] * 3)
    np.save("data/b/1.npy", np.repeat(counted(), 2, axis=0) / 2)
    with pytest.raises(InputError, match=r"1\.npy has the shape .*data\.time_bins"):
        load()
    assert np.array_equal(load(time_bins=4).train.pixels, [counted()] * 4)
    np.savez("data/b/2.npz", **EVENTS)
    with pytest.raises(InputError, match="another kind of recording"):
        load(time_bins=4)


def test_spikes_of_sound_are_a_time_series():
    write_arrays(lambda path: np.savez(path, t=T, x=EVENTS["x"]))
    dataset = load(time_bins=4)
    assert np.array_equal(dataset.train.pixels, [counted().sum((1, 2))] * 3)
    assert dataset.remarks.settled == {"data.sensor_size": 8}
    assert load(sensor_size=20).train.sample_shape == (10, 20)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.bin", atis_bytes(**EVENTS)[:-2], "cut short"),
        ("x.bin", RNG.bytes(5000), "no recording"),
        ("x.bin", b"", "no events"),
        ("x.aedat", b"#!AER-DAT2.0\r\n", "only version 3"),
    ],
    ids=["cut", "noise", "empty", "older"],
)
def test_what_is_no_recording_is_named_and_spoils_no_other(recordings, name, content, cause):
    Path("data/a", name).write_bytes(content)
    dataset = load(image_size=8, time_bins=4)
    assert cause in complaints(dataset)
    assert np.array_equal(dataset.train.pixels, [counted()] * 4)


def test_n_mnist_has_the_events_of_the_frames_that_were_made_of_it(real_data):
    path = real_data("events/nmnist-small.zip")
    dataset = load(path, image_size=34)
    frames = np.load(real_data("events/nmnist-small-frames.npz"))
    with ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.startswith("Test/"))
    test = dataset.test[np.argsort([Path(name).name for name in names if name.endswith(".bin")])]
    assert (len(dataset.train), complaints(dataset)) == (1000, "")
    assert np.array_equal(test.labels, frames["y_test"])
    assert np.array_equal(test.pixels.sum(1), frames["x_test"].sum(1))
