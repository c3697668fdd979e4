"""Paths as people type them, the files that ship with the code, and atomic writes."""

import os
from contextlib import suppress
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """The path with ~ expanded. Unlike Path.expanduser, it leaves an unknown ~name alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def write_atomically(path: Path, data: bytes, durably: bool = True) -> None:
    """A reader, or a crash, meets the old file or the new one. So does a power cut, `durably`."""
    partial = path.with_name(".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            if durably:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durably:
        flush_folder(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, and its name, are on the disk."""
    with path.open("rb+") as file:  # Windows flushes only what is open for writing
        os.fsync(file.fileno())
    flush_folder(path.parent)


def flush_folder(path: Path) -> None:
    with suppress(PermissionError):  # Windows opens no folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


_PACKAGE = Path(__file__).parents[1]


def list_bundled(folder: str) -> dict[str, Path]:
    """The files of `configs` or `datasets`, by name."""
    # A wheel holds them inside the package; a checkout and a Flower bundle, beside it.
    root = _PACKAGE if (_PACKAGE / folder).is_dir() else _PACKAGE.parent
    return {path.stem: path for path in sorted((root / folder).glob("*.yaml"))}
