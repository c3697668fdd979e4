"""An index.csv that says which pictures are for testing."""

import csv
import io
from pathlib import PurePosixPath
from unicodedata import normalize

from fedsys.data.pictures import File
from fedsys.errors import InputError


def index_key(path: str) -> PurePosixPath:
    return PurePosixPath(normalize("NFC", path).replace("\\", "/"))


def read_index(file: File) -> dict[PurePosixPath, str]:
    """Each picture's split."""
    try:
        with io.TextIOWrapper(file.open(), encoding="utf-8-sig", newline="") as text:
            header, *rows = [row for row in csv.reader(text) if "".join(row).strip()] or [[]]
    except Exception as error:  # from decoding, from csv, or from any of zipfile's decompressors
        raise InputError(
            f"{file.location} cannot be read ({error}). Save it as UTF-8 CSV."
        ) from None
    names = [name.strip().lower() for name in header]
    if not {"path", "split"} <= set(names):
        raise InputError(
            f"{file.location} must begin with a comma-separated header that has path and split. "
            f"It begins with {','.join(header)!r:.80}."
        )
    listed: dict[PurePosixPath, str] = {}
    for row in rows:
        cells = dict(zip(names, map(str.strip, row), strict=False))
        name, split = cells.get("path", ""), cells.get("split", "").lower()
        if split not in ("train", "test") or listed.setdefault(index_key(name), split) != split:
            raise InputError(f"{file.location}: give {name!r:.80} one split, train or test.")
    return listed
