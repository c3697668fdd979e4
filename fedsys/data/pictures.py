"""Picture files, in folders and zips, as arrays."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedsys.errors import InputError

SUFFIXES = {".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".avif", ".gif", ".heic", ".heif"}  # not read, but not to be passed over in silence
FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found")
MAX_PIXELS = 80_000_000


class File(NamedTuple):
    """A file in a folder or in a zip."""

    path: PurePosixPath
    """From the top of the folder or zip."""
    location: str
    """Where a person would look for it."""
    open: Callable[[], IO[bytes]]
    stamp: tuple[int, ...] = ()
    """Changes when the file does."""

    @classmethod
    def on_disk(cls, path: Path, root: Path | None = None) -> "File":
        inner = path.relative_to(root or path.parent).as_posix()
        status = path.stat() if root and path.exists() else None
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()
        return cls(PurePosixPath(inner), str(path), lambda: path.open("rb"), stamp)

    @property
    def is_picture(self) -> bool:
        return self.path.suffix.lower() in SUFFIXES


def list_files(root: Path) -> list[File]:
    """The files in a folder, a zip, or a folder of zips, in order and without system files."""
    if root.is_file():
        files = list(_zipped(root))
    else:
        files = [File.on_disk(path, root) for path in _walk(root)]
        # Zips that lie beside pictures are what those pictures were unpacked from.
        if not any(file.is_picture for file in files):
            files = [file for path in root.glob("*.zip") for file in _zipped(path)]
    visible = (file for file in files if not any(map(_is_hidden, file.path.parts)))
    return sorted(visible, key=lambda file: file.path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Linked folders are followed, unless they lead back up."""
    above = (*above, folder.resolve())
    for path in folder.iterdir():
        if not path.is_dir():
            yield path
        elif not _is_hidden(path.name) and path.resolve() not in above:
            yield from _walk(path, above)


def _zipped(path: Path) -> Iterator[File]:
    try:
        archive = ZipFile(path, metadata_encoding="utf-8")
    except UnicodeError:
        raise InputError(
            f"The names in {path} are not UTF-8. Unpack it, and give the folder."
        ) from None
    except (BadZipFile, NotImplementedError, EOFError):
        raise InputError(f"{path} is damaged, or is not a zip file. Fetch it again.") from None
    for member in archive.infolist():
        if not member.is_dir():
            inner = PurePosixPath(member.filename.replace("\\", "/"))
            yield File(inner, f"{path}/{inner}", partial(archive.open, member), (member.CRC,))


def read_picture(file: File) -> Image.Image:
    """The picture as 8-bit RGB, upright, with anything transparent laid on white."""
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            picture: Image.Image = Image.open(stream, formats=FORMATS)
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            picture = ImageOps.exif_transpose(picture)
    except Image.DecompressionBombError:
        raise InputError(f"{file.location} has over {MAX_PIXELS:,} pixels. Shrink it.") from None
    except UnidentifiedImageError:
        formats = ", ".join(FORMATS)
        raise InputError(f"{file.location} is damaged, or is none of {formats}.") from None
    except Exception as error:  # Pillow's decoders and zipfile raise errors of many kinds
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file.location} cannot be read: {cause}.") from None
    if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip, not scale
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def resized(picture: Image.Image, side: int) -> np.ndarray:
    """The whole picture as a side x side x C array, with no cropping."""
    return np.atleast_3d(np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR)))


def resized_all(pixels: np.ndarray, side: int) -> np.ndarray:
    """N x H x W x C images, with one or three channels, at N x side x side x C."""
    if pixels.shape[1:3] == (side, side):
        return pixels
    planes = pixels[..., 0] if pixels.shape[3] == 1 else pixels
    return np.stack([resized(Image.fromarray(image), side) for image in planes])
