from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedsys.data.pictures import File, list_files, read_picture
from fedsys.errors import InputError

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def read(name):
    return np.asarray(read_picture(File.on_disk(Path(name))))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "L"), ("a.png", "RGBA"), ("a.PNG", "P"), ("a.bmp", "RGB"), ("a.tiff", "CMYK")],
)
def test_every_mode_gives_the_same_rgb(name, mode):
    Image.fromarray(GREY).convert(mode).save(name)
    assert np.array_equal(read(name), np.dstack([GREY] * 3))


def test_sixteen_bits_are_scaled_not_clipped():
    Image.fromarray(GREY.astype(np.uint16) * 257).save("deep.png")
    assert np.array_equal(read("deep.png")[..., 0], GREY)


def test_a_picture_is_turned_upright_by_its_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save("turned.png", exif=exif)
    assert np.array_equal(read("turned.png")[..., 0], GREY)


def test_a_huge_picture_is_refused_from_its_header():
    Path("huge.ppm").write_bytes(b"P6 10000 9000 255 ")
    with pytest.raises(InputError, match="80,000,000 pixels"):
        read("huge.ppm")


def test_linked_folders_are_followed_but_not_in_circles():
    for folder in ("data", "elsewhere"):
        Path(folder).mkdir()
    Path("elsewhere/a.png").touch()
    Path("data/cats").symlink_to(Path("elsewhere").resolve())
    Path("elsewhere/back").symlink_to(Path("data").resolve())
    assert [str(file.path) for file in list_files(Path("data"))] == ["cats/a.png"]
