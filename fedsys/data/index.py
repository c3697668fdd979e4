"""An index.csv that gives each file's split, and perhaps its label and its owner."""

import csv
import io
from pathlib import PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

from fedsys.data.listing import File
from fedsys.data.reading import AUTO
from fedsys.errors import InputError

OWNER_COLUMNS = ("client", "owner")


class Entry(NamedTuple):
    """A row of the index. What it has no column for is empty."""

    split: str
    label: str
    owner: str


def index_key(path: str) -> str:
    return str(PurePosixPath(normalize("NFC", path).replace("\\", "/")))


def read_index(file: File, owner: str | None = None) -> dict[str, Entry]:
    """Each file's entry, by its path. `owner` names the column of the owners."""
    header, *rows = _rows(file)
    names = [name.strip().lower() for name in header]
    # Beside a column of unknown meaning, a missing split is more likely a split by another name.
    unknown = set(names) - {"", "path", "label", (owner or "").lower(), *OWNER_COLUMNS}
    if "path" not in names or (unknown and "split" not in names):
        raise InputError(
            f"{file.location} must begin with a comma-separated header that has path and split. "
            f"It begins with {','.join(header)!r:.80}."
        )
    owner_column = _owner_column(file, names, owner)
    listed: dict[str, Entry] = {}
    for row in rows:
        cells = dict(zip(names, map(str.strip, row), strict=False))
        path = cells.get("path", "")
        entry = Entry(
            split=cells.get("split", "").lower(),
            label=_name(cells.get("label", "")),
            owner=_name(cells.get(owner_column, "")) if owner_column else "",
        )
        first = listed.setdefault(index_key(path), entry)
        has_one_split = entry.split in ("train", "test") and entry.split == first.split
        if "split" in names and not has_one_split:
            raise InputError(f"{file.location}: give {path!r:.80} one split, train or test.")
        if owner_column and (not entry.owner or entry.owner != first.owner):
            raise InputError(f"{file.location}: give {path!r:.80} one {owner_column}.")
    return listed


def _name(cell: str) -> str:
    """A spreadsheet's no-break space, or a doubled one, makes no other class or owner."""
    return " ".join(cell.split())


def _rows(file: File) -> list[list[str]]:
    try:
        with io.TextIOWrapper(file.open(), encoding="utf-8-sig", newline="") as text:
            return [row for row in csv.reader(text) if "".join(row).strip()] or [[]]
    except Exception as error:  # from decoding, from csv, or from any of zipfile's decompressors
        raise InputError(
            f"{file.location} cannot be read ({error}). Save it as UTF-8 CSV."
        ) from None


def _owner_column(file: File, names: list[str], owner: str | None) -> str:
    if owner == AUTO:
        return next((name for name in OWNER_COLUMNS if name in names), "")
    if owner and owner.lower() not in names:
        raise InputError(
            f"data.owner: {file.location} has no column {owner!r}. It has {','.join(names)!r:.80}."
        )
    return (owner or "").lower()
