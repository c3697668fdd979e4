"""What the labels and the axes of an .npz are taken to mean."""

import numpy as np
import pytest
from trees import complaints, load

from fedsys.errors import InputError

RNG = np.random.default_rng(0)
PICTURES = RNG.integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
CLIPS = RNG.integers(3, size=(6, 5, 2, 8, 8), dtype=np.uint8)
SERIES = RNG.integers(2, size=(6, 12, 7), dtype=np.uint8)


def read(x=PICTURES, y=(0, 1) * 3, more=None, **settings):
    np.savez("data.npz", x=x, y=y, **more or {})
    return load("data.npz", **settings)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([1, 2, 1], ("1", "2")),
        ([-1, 1, -1], ("-1", "1")),
        ([10, 2, 10], ("2", "10")),
        ([0, 255, 0], ("0", "255")),
        ([10.0, 2.0, 10.0], ("2", "10")),
        (["dog", "cat", "dog"], ("cat", "dog")),
        (["a", "A", "a"], ("A", "a")),
    ],
)
def test_there_is_a_class_for_each_label_that_occurs(labels, classes):
    dataset = read(y=labels * 2)
    assert dataset.classes == classes
    assert [classes[label] for label in dataset.train.labels] == [
        str(label).removesuffix(".0") for label in labels * 2
    ]


def test_labels_are_names_among_numbered_classes_and_positions_among_others():
    assert read(y=[2, 10] * 3, classes=("1", "10", "2")).train.labels.tolist() == [2, 1] * 3
    assert read(y=[2, 0] * 3, classes=("x", "y", "z")).train.labels.tolist() == [2, 0] * 3
    assert read(y=[1, 0] * 3, classes=("30", "50")).train.labels.tolist() == [1, 0] * 3


@pytest.mark.parametrize(
    ("x", "axes", "kept"),
    [
        (PICTURES.transpose(0, 3, 1, 2), "NCHW", PICTURES),
        (CLIPS.transpose(0, 1, 3, 4, 2), "NTHWC", CLIPS),
        (CLIPS.transpose(0, 2, 1, 3, 4), "NCTHW", CLIPS),
        (CLIPS[:, :, 0], "NTHW", CLIPS[:, :, :1]),
        (SERIES.transpose(0, 2, 1), "NCT", SERIES),
        (SERIES, None, SERIES),
        (SERIES - 0.5, None, SERIES - 0.5),
        (CLIPS, None, CLIPS),
        (PICTURES[..., 0], None, PICTURES[..., :1]),
    ],
)
def test_axes_are_put_in_order(x, axes, kept):
    dataset = read(x, axes=axes)
    assert np.array_equal(dataset.train.pixels, kept)
    assert complaints(dataset) == ""


def test_time_is_summed_into_bins_and_no_spike_is_lost():
    assert np.array_equal(read(SERIES, time_bins=3).train.pixels, SERIES.reshape(6, 3, 4, 7).sum(2))
    assert np.array_equal(read(SERIES, time_bins=5).train.pixels.sum(1), SERIES.sum(1))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": CLIPS.transpose(0, 1, 3, 4, 2)}, "data.axes=NTHWC"),
        ({"x": PICTURES[..., 0] / 255}, "data.axes=NTC"),
        ({"x": SERIES, "axes": "NTHWC"}, "set data.axes"),
        ({"x": SERIES, "axes": "NXY"}, "data.axes cannot be"),
        ({"x": SERIES, "time_bins": 13}, "only 12 time steps"),
        ({"x": np.zeros((6, 1001, 2))}, "Set data.time_bins"),
        ({"y": [-1, 0, 1] * 2}, "labels from -1"),
        ({"y": ["cat", "cow"] * 3, "classes": ("cat", "dog")}, "cow are not among"),
        ({"y": [0, 1, 0.5] * 2}, "row 2 is 0.5"),
        ({"y": [0, np.nan, 1] * 2}, "row 1 is nan"),
        ({"y": [1, 2] * 3, "classes": ("2", "4", "6")}, "1 are not among"),
        ({"more": {"client": [1, np.nan] * 3}, "owner": "auto"}, "no owner in row 1"),
        ({"more": {"x_val": PICTURES}}, "needs x_validation and y_validation"),
        ({"y": np.array([0, 1] * 3, object)}, "not Python objects"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_setting(arguments, cause):
    with pytest.raises(InputError, match=cause):
        read(**arguments)


@pytest.mark.parametrize(
    ("arguments", "doubt"),
    [
        ({"x": CLIPS.transpose(0, 2, 1, 3, 4)}, "data.axes=NCTHW"),
        ({"x": PICTURES % 2}, "data.white_level"),
        ({"more": {"x_holdout": PICTURES, "y_holdout": [0, 1] * 3}}, "x_holdout, which"),
        ({"more": {"x_test": PICTURES, "y_test": [1, 2] * 3}}, "training set lacks: 2"),
    ],
)
def test_what_is_doubtful_is_refused_but_an_older_run_keeps_it(arguments, doubt):
    with pytest.raises(InputError, match=doubt):
        read(**arguments)
    assert doubt in complaints(read(**arguments, reader_version=2))


@pytest.mark.parametrize(
    ("x", "white"), [(PICTURES % 2, 1), (PICTURES % 2 / 1, 1), (PICTURES % 2 * np.uint16(999), 999)]
)
def test_the_white_level_scales_arrays_of_any_type(x, white):
    assert np.array_equal(read(x, white_level=white).train.pixels, PICTURES % 2 * 255)


@pytest.mark.parametrize(
    "names", ["x_{} y_{}", "{}_images {}_labels", "X_{} Y_{}", "{}X {}Y", "{}_data {}_targets"]
)
def test_the_usual_names_are_read_and_no_validation_sample_is_dropped(names):
    def saved(**parts):
        arrays = {}
        for split, rows in parts.items():
            x, y = (name.format(split) for name in names.split())
            arrays |= {x: PICTURES[rows], y: np.uint8(rows)[:, None] % 2}
        np.savez("data.npz", **arrays)
        dataset = load("data.npz")
        return [(part.pixels.tolist(), part.labels.tolist()) for part in dataset[:3:2]]

    def rows(*numbers):
        return PICTURES[list(numbers)].tolist(), [number % 2 for number in numbers]

    assert saved(train=[0, 1], val=[3], test=[4, 5]) == [rows(0, 1, 3), rows(4, 5)]
    assert saved(train=[0, 1], valid=[3]) == [rows(0, 1), rows(3)]


def test_a_folder_that_holds_one_npz_is_that_npz():
    read()
    assert np.array_equal(load(".").train.pixels, PICTURES)


def test_one_hot_labels_are_read_and_several_at_once_are_not():
    x, labels = np.zeros((6, 4, 4, 3), np.uint8), [2, 0, 1, 1, 0, 2]
    np.savez("one.npz", x=x, y=np.eye(3)[labels])
    assert load("one.npz").train.labels.tolist() == labels
    np.savez("several.npz", x=x, y=1 - np.eye(3)[labels])
    with pytest.raises(InputError, match="one-hot"):
        load("several.npz")
