"""Fire against the rest, from folders of pictures."""

import csv
import io
from itertools import takewhile
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import numpy as np

from fedsys.data.cards import not_found
from fedsys.data.images import Images, Splits
from fedsys.data.pictures import File, list_files, read_picture, resized
from fedsys.errors import InputError

FIRE_FOLDERS = ("fire", "fire_disaster", "fire_images")
SPLITS = ("train", "test")


def fire(path: Path | None, side: int) -> Splits:
    if path is None:
        raise InputError("The fire pictures are not downloaded for you. Set data.path to them.")
    files = list_files(path)
    pictures = [file for file in files if file.is_picture]
    top = _shared_depth(pictures)
    index = next(
        (f for f in files if f.path.name == "index.csv" and len(f.path.parts) == top + 1), None
    )
    listed = _read_index(index) if index else {}

    absent = set(listed) - {PurePosixPath(*file.path.parts[top:]) for file in pictures}
    skipped = [f"{name} is in index.csv, but not in {path}." for name in sorted(absent)]

    pixels, labels, splits = [], [], []
    for file in pictures:
        folders = [part.lower() for part in file.path.parts[top:-1]]
        split = folders.pop(0) if folders and folders[0] in SPLITS else None
        try:
            if not folders:
                raise InputError(f"{file.location} is in no class's folder.")
            if index and not (split := listed.get(PurePosixPath(*file.path.parts[top:]))):
                raise InputError(f"{file.location} is not in index.csv.")
            pixels.append(resized(read_picture(file), side))
        except InputError as reason:
            skipped.append(str(reason))
            continue
        labels.append(folders[0] in FIRE_FOLDERS)
        splits.append(split)
    if len(set(labels)) < 2:
        raise not_found("fire", path, "readable pictures of both classes", *skipped[:1])

    images, in_test = (
        Images(np.stack(pixels), np.array(labels, np.int64)),
        np.array(splits) == "test",
    )
    if any(splits) and not all(splits):
        raise InputError(
            f"{path} has pictures beside train/ and test/. Move them into one of those."
        )
    train, test = (images[~in_test], images[in_test]) if any(splits) else images.split(0.2, "test")
    return Splits(train, test, tuple(skipped))


def _shared_depth(files: list[File]) -> int:
    """How many folders enclose all the files, as when a zip holds one folder."""
    levels = zip(*(file.path.parent.parts for file in files), strict=False)
    return len(
        list(
            takewhile(lambda names: len(set(names)) == 1 and names[0].lower() not in SPLITS, levels)
        )
    )


def _read_index(file: File) -> dict[PurePosixPath, str]:
    """Each picture's split."""
    try:
        with io.TextIOWrapper(file.open(), encoding="utf-8-sig", newline="") as text:
            header, *rows = [row for row in csv.reader(text) if any(row)] or [[]]
    except (UnicodeError, csv.Error, BadZipFile) as error:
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
        key = PurePosixPath(name.replace("\\", "/"))
        if split not in SPLITS or listed.setdefault(key, split) != split:
            raise InputError(f"{file.location}: give {name!r:.80} one split, train or test.")
    return listed
