"""No file of a data set vanishes in silence."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from trees import complaints, load, write_tree

from fedsys.errors import InputError


@pytest.mark.parametrize("suffix", ["jpe", "jp2", "apng", "pnm"])
def test_pictures_count_whatever_their_suffix(suffix):
    write_tree(["a", "b"])
    dataset = load(write_tree(["c"], suffix=suffix))
    assert (np.bincount(dataset.train.labels).tolist(), complaints(dataset)) == ([3, 3, 3], "")


def test_a_picture_without_a_suffix_counts():
    write_tree(["a", "b"])
    Path("data/b/0.png").rename("data/b/IMG_0001")
    assert len(load().train) == 6


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("b/0.dcm", bytes(200), "a .dcm file in b/ is no picture"),
        ("a/0.CR2", bytes(200), "a .cr2 file in a/ is no picture"),
        ("b/0.svg", b"<svg/>", "a .svg file in b/"),
        ("b/0.heic", bytes(200), "Convert it"),
        ("c/0.txt", b"1 2 3", "c/ is no class"),
    ],
)
def test_what_cannot_be_read_is_named(name, content, said):
    path = write_tree(["a", "b"]) / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    assert said in complaints(load())


@pytest.mark.parametrize("name", ["c/0.dcm", "c/0.heic"])
def test_a_class_that_would_be_lost_is_refused(name):
    path = write_tree(["a", "b"]) / name
    path.parent.mkdir()
    path.write_bytes(bytes(200))
    with pytest.raises(InputError, match=r"Convert .*data\.ignore"):
        load()
    assert load(ignore="c").classes == ("a", "b")


def test_annotations_and_system_files_draw_no_warning():
    write_tree(["a", "b"])
    shutil.move(shutil.make_archive("download", "zip", "data"), "data")
    for name in ("README", "a/boxes.txt", "a/0.label", "b/GT.csv"):
        Path("data", name).write_text("text")
    for name in ("a/Thumbs.db", "weights.pth"):
        Path("data", name).write_bytes(bytes(200))
    assert complaints(load()) == ""


def test_a_class_that_is_still_zipped_is_named():
    write_tree(["a", "b"])
    shutil.make_archive("data/c", "zip", write_tree(["c"], root="other"))
    assert "c.zip has not been unpacked" in complaints(load())


def test_folders_that_differ_only_in_case_are_not_merged_in_silence():
    if len(list(write_tree(["A", "a", "b"]).iterdir())) < 3:
        pytest.skip("this file system ignores case")
    with pytest.raises(InputError, match=r"A and a.*data\.classes"):
        load()
    assert np.bincount(load(classes=("a", "b")).train.labels).tolist() == [6, 3]


@pytest.mark.parametrize("name", ["pictures.tar.gz", "images-idx3-ubyte.gz", "x.npy", "x.npz"])
def test_a_sound_file_of_another_format_is_not_called_damaged(name):
    Path(name).write_bytes(gzip.compress(bytes(100)))
    with pytest.raises(InputError, match="a format that fedsys does not read") as raised:
        load(name)
    assert "damaged" not in str(raised.value)
