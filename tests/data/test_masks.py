"""Masks as people save them give the classes that were drawn, or a message that names the cause."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from fedsys.data import Data
from fedsys.data.readers.mask_files import pick_nearest
from fedsys.errors import InputError

SIDE = 32
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)
to_picture = Image.fromarray


def draw(number, classes=2):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[3:14, 2 + number : 15 + number] = 1
    mask[19:29, 9:22] = classes - 1
    return mask


def put(name, picture, **options):
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(Path("data", name), **options)


def save(encode=to_picture, classes=2, picture="images/{}.png", mask="masks/{}.png"):
    for number in range(3):
        put(picture.format(number), to_picture(draw(number, classes) * 100))
        put(mask.format(number), encode(draw(number, classes)))
    return np.stack([draw(number, classes) for number in range(3)])


def read(targets="masks", **settings):
    settings = {"name": "folder", "path": "data", "image_size": SIDE} | settings
    return Data(**settings).load(0, "train", targets)


def with_palette(mask, palette=COLOURS):
    picture = to_picture(mask)
    picture.putpalette(np.asarray(palette, np.uint8).tobytes())
    return picture


def on_glass(mask, colour):
    return to_picture(np.dstack([np.full((SIDE, SIDE, 3), colour, np.uint8), 255 * mask]))


BINARY = {
    "0 and 255": lambda m: to_picture(m * 255),
    "0 and 1": to_picture,
    "1 bit": lambda m: to_picture(m > 0),
    "16 bits": lambda m: to_picture(m.astype(np.uint16) * 65535),
    "white RGB": lambda m: to_picture(m * 255).convert("RGB"),
    "red": lambda m: to_picture(COLOURS[m]),
    "white first in a palette": lambda m: with_palette(1 - m, [255] * 3 + [0] * 3),
    "red first in a palette": lambda m: with_palette(1 - m, COLOURS[1::-1]),
    "black on glass": lambda m: on_glass(m, 0),
    "blue on glass": lambda m: on_glass(m, (0, 0, 200)),
    "larger": lambda m: to_picture(m * 255).resize((96, 96), Image.Resampling.NEAREST),
    "blurred": lambda m: to_picture(m * 255).filter(ImageFilter.GaussianBlur(0.6)),
}
SEVERAL = {
    "numbers": to_picture,
    "numbers in RGB": lambda m: to_picture(m).convert("RGB"),
    "16 bits": lambda m: to_picture(m.astype(np.uint16)),
    "palette": with_palette,
    "black palette": lambda m: with_palette(m, [0] * 9),
}


@pytest.mark.parametrize("kind", BINARY)
def test_two_classes(kind):
    drawn = save(BINARY[kind])
    for settings in ({}, {"classes": ["sky", "flame"]}):
        assert np.array_equal(read(**settings).train.labels, drawn)


@pytest.mark.parametrize("kind", SEVERAL)
def test_several_classes(kind):
    drawn = save(SEVERAL[kind], 3)
    assert np.array_equal(read().train.labels, drawn) and read().classes == ("0", "1", "2")


@pytest.mark.parametrize(
    ("encode", "values"),
    [
        (lambda m: to_picture(COLOURS[m]), ["black", "#ff0000", "lime"]),
        (lambda m: to_picture(COLOURS[m]).quantize(), ["black", "#ff0000", "lime"]),
        (lambda m: to_picture(np.uint8([0, 128, 255])[m]), [0, 128, 255]),
        (lambda m: to_picture(np.uint8([2, 1, 3])[m]), [2, 1, 3]),
    ],
)
def test_values_that_do_not_tell_their_class_are_asked_for(encode, values):
    drawn = save(encode, 3)
    with pytest.raises(InputError, match=r"data\.mask_values=\["):
        read(classes=["a", "b", "c"])
    assert np.array_equal(read(mask_values=values).train.labels, drawn)
    with pytest.raises(InputError, match=r"not among data\.mask_values"):
        read(mask_values=values[:2])


@pytest.mark.parametrize(
    ("saved", "settings"),
    [([0, 2], {}), ([0, 255], {"mask_values": [0, 128, 255]})],
)
def test_a_device_that_lacks_a_class_numbers_the_others_as_all_do(saved, settings):
    drawn = save(lambda m: to_picture(np.uint8(saved)[m]))
    assert np.array_equal(read(classes=["a", "b", "c"], **settings).train.labels, 2 * drawn)


def test_void():
    drawn = save(lambda m: to_picture(m | 255 * np.eye(SIDE, dtype=np.uint8)), 3)
    assert np.array_equal(read().train.labels, drawn | 255 * np.eye(SIDE, dtype=np.uint8))
    drawn = save(lambda m: to_picture(np.uint8([0, 1, 255])[m]), 3)
    with pytest.raises(InputError, match=r"data\.mask_void=255"):
        read()
    expected = np.uint8([0, 1, 255])[drawn]
    assert np.array_equal(read(mask_void=255).train.labels, expected)
    np.savez("data.npz", x=np.full((3, SIDE, SIDE, 3), 99, np.uint8), y=expected)
    assert np.array_equal(read(path="data.npz", mask_void=255).train.labels, expected)


def test_jpeg():
    drawn = save(BINARY["0 and 255"], mask="masks/{}.jpg")
    assert np.array_equal(read().train.labels, drawn)
    drawn = save(lambda m: to_picture(COLOURS[m]), 3, mask="masks/{}.jpg")
    with pytest.raises(InputError, match=r"data\.mask_values"):
        read()
    assert (read(mask_values=["black", "red", "lime"]).train.labels == drawn).mean() > 0.97
    save(mask="masks/{}.jpg")
    with pytest.raises(InputError, match="JPEG"):
        read()


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (lambda m: to_picture(255 - 255 * m), r"mask_values=\[255,0\]"),
        (lambda m: to_picture(0 * m), "empty"),
        (lambda m: to_picture(m[:20]), "other proportions"),
        (
            lambda m: to_picture(
                np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="u1")
            ),
            "different values",
        ),
    ],
)
def test_what_is_probably_wrong_is_refused(encode, cause):
    save(encode)
    with pytest.raises(InputError, match=cause):
        read()


@pytest.mark.parametrize("mask_is", ["upright", "stored", "tagged"])
def test_a_photograph_that_its_camera_turns(mask_is):
    exif = Image.Exif()
    exif[274] = 6
    upright = to_picture(255 * draw(0)).resize((SIDE, 2 * SIDE), Image.Resampling.NEAREST)
    stored = upright.transpose(Image.Transpose.ROTATE_90)
    put("images/0.jpg", stored, exif=exif)
    tag = {"exif": exif} if mask_is == "tagged" else {}
    put("masks/0.png", upright if mask_is == "upright" else stored, **tag)
    images = read().train
    assert np.array_equal(images.labels[0], draw(0))
    assert np.array_equal(images.pixels[0, ..., 0] > 127, draw(0))
    exif[274] = 3
    put("images/0.jpg", upright, exif=exif)
    put("masks/0.png", upright)
    with pytest.raises(InputError, match="EXIF"):
        read()


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("fire_segmentation/JPEGImages/{}.png", "fire_segmentation/SegmentationClass/{}.png"),
        ("Image/img_{}.png", "Ground Truth/mask_00{}.png"),
        ("{}.png", "{}_mask.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("train/{}.png", "trainannot/{}.gif"),
        ("images/video{}/0.png", "annotations/video{}/0.png"),
    ],
)
def test_layouts_in_a_folder_and_in_a_zip(picture, mask):
    drawn = save(BINARY["0 and 255"], 2, picture, mask)
    for path in ("data", shutil.make_archive("all", "zip", ".", "data")):
        assert np.array_equal(read(path=path).train.labels, drawn)


@pytest.mark.parametrize(
    "layout", ["{owner}/{side}/{kind}", "{kind}/{side}/{owner}", "{side}_{kind}/{owner}"]
)
def test_splits_and_owners_from_folders(layout):
    for owner, side, classes in (("a", "train", 2), ("b", "train", 2), ("a", "val", 3)):
        names = (layout.format(owner=owner, side=side, kind=kind) for kind in ("images", "masks"))
        drawn = save(to_picture, classes, *(name + "/{}.png" for name in names))
    data = read(owner="auto")
    assert np.array_equal(data.test.labels, drawn) and data.train.labels.max() == 1
    assert data.train.owners.tolist() == [*"aaabbb"]


def test_lists_of_names_give_the_splits():
    drawn = save()
    Path("data/train.txt").write_text("images/0.png\nimages/2.png\n")
    Path("data/val.txt").write_text("images/1.png\n")
    assert np.array_equal(read().test.labels, drawn[1:2])


@pytest.mark.parametrize("folders", [("images", "masks"), ("a", "b")])
def test_a_table_pairs_them_and_names_their_owners(folders):
    drawn = save(to_picture, 2, *(name + "/{}.png" for name in folders))
    rows = [f"{folders[1]}/{2 - n}.png;{folders[0]}/{n}.png;{n // 2}" for n in range(3)]
    Path("data/index.csv").write_text("\n".join(["Mask path;Image;Video", *rows]))
    data = read(owner="video", test_owners=[1])
    assert np.array_equal(data.train.labels, drawn[:0:-1]) and len(data.test) == 1
    Path("data", folders[1], "0.png").unlink()
    with pytest.raises(InputError, match="line 4: there is no mask"):
        read()


def test_labels_are_not_taken_for_the_names_of_masks():
    drawn = save()
    Path("data/index.csv").write_text("image,label\n0.png,1\n2.png,1\n")
    assert np.array_equal(read().train.labels, drawn[::2])


def test_a_missing_mask_and_a_damaged_one():
    drawn = save()
    Path("data/masks/1.png").unlink()
    with pytest.raises(InputError, match=r"images/1\.png.*data\.missing_masks"):
        read()
    assert np.array_equal(read(missing_masks="skip").train.labels, drawn[::2])
    assert np.array_equal(read(missing_masks="empty").train.labels, drawn * [[[1]], [[0]], [[1]]])
    Path("data/masks/1.png").write_bytes(b"torn")
    assert np.array_equal(read().train.labels, drawn[::2]) and "masks/1.png" in read().skipped[0]


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([4, 8, 16, 32]))
def test_the_nearest_pixel_is_torchs(height, width, side):
    mask = torch.arange(height * width).view(1, 1, height, width).float()
    expected = F.interpolate(mask, (side, side), mode="nearest-exact")
    assert np.array_equal(pick_nearest(mask.numpy(), side), expected)


def list_pictures(*lines):
    for number in range(3):
        put(f"{number}.png", to_picture(draw(number)))
    files = ["file", "0.png", "1.png", "2.png"]
    Path("data/labels.csv").write_text("\n".join(map(";".join, zip(files, lines, strict=True))))


def test_numbers_in_a_table():
    list_pictures("Age;mass;split", "1,5;-2;train", "30;1e3;train", "7.25;0;test")
    data = read("numbers", target=["mass", "age"])
    assert data.train.labels.tolist() == [[-2, 1.5], [1000, 30]] and data.classes == ("mass", "age")
    assert data.test.labels.tolist() == [[0, 7.25]]
    with pytest.raises(InputError, match=r"data\.target.*Age, mass"):
        read("numbers")
    for cell in ("", "n/a", "inf", "1,250"):
        list_pictures("age", "1", cell, "2")
        with pytest.raises(InputError, match="line 3"):
            read("numbers", target="age")


@pytest.mark.parametrize(
    "lines",
    [
        ("cat;dog", "1;1", "0;0", "FALSE;1.0"),
        ("tags", "dog|cat", "", "Dog"),
        ("tags", "dog cat", "", "dog"),
        ("tags", "['cat', 'dog']", "[]", "['dog']"),
    ],
)
def test_several_labels_in_a_table(lines):
    list_pictures(*lines)
    data = read("labels", target=lines[0].split(";"))
    assert data.train.labels.tolist() == [[1, 1], [0, 0], [0, 1]] and data.classes == ("cat", "dog")
