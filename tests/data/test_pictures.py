import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from trees import load

from fedsys.data.readers.listing import File, list_files
from fedsys.data.readers.pictures import read_picture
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


def deep_png(values):
    height, width, channels = values.shape
    head = struct.pack(">2I5B", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    lines = np.pad(values.astype(">u2").view(np.uint8).reshape(height, -1), [(0, 0), (1, 0)])
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + head, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"):
        data += (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return data


def deep_tiff(values, order, deflated=False):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: 6, 257: 4, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3}
    tags[279] = len(strip)
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(strip))
    fields = (struct.pack(f"{order}2HI2H", tag, 3, 1, value, 0) for tag, value in tags.items())
    return head + strip + struct.pack(f"{order}H", len(tags)) + b"".join(fields) + bytes(4)


@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize(
    "save",
    [
        deep_png,
        lambda values: deep_png(np.dstack([values, np.full((4, 6), 65535)])),
        lambda values: deep_tiff(values, "<"),
        lambda values: deep_tiff(values, ">"),
        lambda values: deep_tiff(values, ">", deflated=True),
    ],
    ids=["png", "png with alpha", "tiff", "big-endian tiff", "deflated tiff"],
)
def test_deep_colour_keeps_its_colours_whatever_its_range(save, white):
    colours = np.dstack([GREY, GREY // 2, GREY[::-1]])
    Path("deep").write_bytes(save((colours * (white / 255)).round()))
    assert np.array_equal(read("deep"), colours)


def test_deep_colour_shares_one_white_and_an_older_run_keeps_its_top_bytes():
    for name, level in {"bright": 4095, "dim": 255}.items():
        Path("data", name).mkdir(parents=True)
        Path("data", name, "0.png").write_bytes(deep_png(np.full((4, 4, 3), level)))
    assert load().train.pixels[:, 0, 0, 0].tolist() == [255, 16]
    assert load(reader_version=2).train.pixels[:, 0, 0, 0].tolist() == [15, 0]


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
    with pytest.raises(InputError, match=cause):
        load()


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
