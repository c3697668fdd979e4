from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from trees import complaints, load

from fedsys.data.listing import File, list_files
from fedsys.data.pictures import read_picture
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


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("f4", 1), ("f4", 255), ("f4", 65535), ("i4", 255), ("i4", 65535), ("u2", 255), ("u2", 4095)],
)
def test_a_deep_picture_keeps_its_greys_whatever_its_range(dtype, white):
    Image.fromarray((GREY * (white / 255)).astype(dtype)).save("deep.tif")
    assert np.array_equal(read("deep.tif")[..., 0], GREY)


def write_deep(**levels):
    for name, level in levels.items():
        Path("data", name).mkdir(parents=True)
        values = np.full((4, 4), level, np.float32)
        values[-1] = 0
        Image.fromarray(values).save(f"data/{name}/0.tif")


def test_the_deep_pictures_of_a_data_set_share_one_white():
    write_deep(bright=4095, dim=255)

    def greys(**settings):
        return load(**settings).train.pixels[:, 0, 0, 0].tolist()

    assert greys() == [255, 16]
    assert greys(white_level=8190) == [128, 8]
    assert greys() == [255, 16]
    assert greys(reader_version=1) == [255, 255]


@pytest.mark.parametrize(
    ("level", "cause"), [(0.5, "blank"), (-9, "negative"), (np.nan, "missing")]
)
def test_a_deep_picture_that_would_be_lost_is_named(level, cause):
    write_deep(a=60000, b=50000, c=level)
    assert cause in complaints(load())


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
