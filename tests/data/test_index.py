"""An index.csv with labels and owners."""

from pathlib import Path

import pytest
from trees import complaints, load, reading, write_tree

from fedsys.errors import InputError


def indexed(header, rows, **settings):
    """Each row is a folder of one picture, and then its other cells."""
    folders = [row.split(",")[0] for row in rows]
    lines = [row.replace(",", "/0.png,", 1) for row in rows]
    write_tree(folders, count=1).joinpath("index.csv").write_text("\n".join([header, *lines]))
    dataset = load(**settings)
    return list(reading(dataset, folders).values()), complaints(dataset)


def test_a_column_labels_pictures_that_lie_flat():
    write_tree(["images"], count=3)
    rows = [f"images/{number}.png,{label}" for number, label in enumerate(["dog", "cat", "dog"])]
    Path("data/index.csv").write_text("\n".join(["path,label", *rows]))
    dataset = load()
    assert (dataset.classes, dataset.train.labels.tolist()) == (("cat", "dog"), [1, 0, 1])


def test_a_column_labels_a_flat_test_folder():
    rows = ["train/a,a,train", "train/b,b,train", "test/images,b,test"]
    assert indexed("path,label,split", rows) == (["train a", "train b", "test b"], "")


def test_flat_folders_of_splits_keep_their_sides_when_a_column_labels_them():
    write_tree(["train", "test"], count=2)
    rows = [f"{side}/{n}.png,{'ab'[n]}" for side in ("train", "test") for n in range(2)]
    Path("data/index.csv").write_text("\n".join(["path,label", *rows]))
    dataset = load()
    assert [part.pixels[:, 0, 0, 0].tolist() for part in (dataset.train, dataset.test)] == [
        [0, 0],
        [1, 1],
    ]


def test_an_index_above_a_wrapper_is_not_passed_over():
    rows = ["images/a,train", "images/b,train", "images/b/late,test"]
    assert indexed("path,split", rows) == (["train a", "train b", "test b"], "")


@pytest.mark.parametrize(
    "rows",
    [
        ["a/1,cat", "a/2,dog", "b/3,cat"],
        ["ann,ill", "bo,well", "cy,ill"],
        ["ann,ill", "bo,well"],
        ["cat/1,cat", "cat/2,dog", "dog/3,dog"],
    ],
)
def test_its_labels_win_over_the_folders(rows):
    assert indexed("path,label", rows) == ([f"train {row.split(',')[1]}" for row in rows], "")


def test_the_folders_win_if_the_layout_says_so_and_in_an_older_run():
    rows = ["ann,ill", "bo,well", "cy,ill"]
    expected = ["train ann", "train bo", "train cy"]
    assert indexed("path,label", rows, layout="class") == (expected, "")
    found, said = indexed("path,label", rows, reader_version=2)
    assert (found, "are not the folders" in said) == (expected, True)


@pytest.mark.parametrize(("column", "owner"), [("Client", "auto"), ("Camera", "camera")])
def test_a_column_gives_the_owners(column, owner):
    rows = ["a,train,north", "b,train,south", "b/late,test,North"]
    found = indexed(f"path,split,{column}", rows, owner=owner)
    assert found == (["train a north", "train b south", "test b north"], "")


@pytest.mark.parametrize(
    ("header", "owner", "cause"),
    [
        ("path,split,camera", "site", "no column 'site'"),
        ("path,split,camera", "camera", "line 3: '' is no camera"),
    ],
)
def test_a_missing_column_or_cell_is_refused(header, owner, cause):
    with pytest.raises(InputError, match=cause):
        indexed(header, ["a,train,north", "b,train,"], owner=owner)
