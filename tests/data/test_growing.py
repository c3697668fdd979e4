"""A folder that grows keeps each of its pictures on its side."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from trees import load, write_tree


def sides(path="data", **settings):
    dataset = load(path, "split", **settings)
    parts = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return {
        (dataset.classes[label], int(pixels[0, 0, 1])): side
        for side, images in parts.items()
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    }


def test_no_picture_changes_sides_when_others_come_or_go():
    before = sides(write_tree(["b", "c"], count=150), validation=0.25)
    shares = [list(before.values()).count(side) / 300 for side in ("test", "validation")]
    assert shares == pytest.approx([0.2, 0.2], abs=0.06)
    write_tree(["a", "b"], count=170)
    for number in range(0, 150, 7):
        Path(f"data/c/{number}.png").unlink()
    after = sides(validation=0.25)
    assert len(before.keys() & after.keys()) == 278
    assert all(after[picture] == before[picture] for picture in before.keys() & after.keys())


def test_the_side_does_not_depend_on_where_or_how_the_data_set_is_kept():
    plain = sides(write_tree(["a", "b"], count=20))
    assert sides(shutil.make_archive("wrapped", "zip", ".", "data")) == plain
    assert sides(write_tree(["x/train/a", "x/train/b"], "moved", count=20)) == plain
    assert sides(layout="class") == plain


def test_every_class_is_trained_on_and_something_is_tested():
    dataset = load(write_tree([f"class-{n}" for n in range(40)], count=1), "split")
    assert len(dataset.train) == 40
    dataset = load(write_tree(["a", "b"], "few", count=2), "split")
    assert (np.unique(dataset.train.labels).tolist(), len(dataset.test) > 0) == ([0, 1], True)
