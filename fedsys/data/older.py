"""The rules by which runs of formats 1 and 2 read their data. No result may change.

`RULES`, at the end, lists each step that they take otherwise than today's readers.
"""

import csv
import io
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from PIL import Image

from fedsys.data.images import Images, Rows
from fedsys.data.names import abridge, find_side, fold_case, fold_class, is_number
from fedsys.data.readers import fire, huggingface, placing, recordings
from fedsys.data.readers.arrays import standardise_names
from fedsys.data.readers.axes import FRAMES, PICTURES, guess_axes, scale_to_bytes
from fedsys.data.readers.base import AUTO, OWNER_COLUMNS, Remarks, Request, Rules, Splits
from fedsys.data.readers.cache import decode_files
from fedsys.data.readers.cards import explain_absence
from fedsys.data.readers.contents import Contents, list_contents, list_unpacked
from fedsys.data.readers.folders import decode_splits, read_folder
from fedsys.data.readers.labels import number_labels, put_alarm_last
from fedsys.data.readers.listing import File
from fedsys.data.readers.pictures import SUFFIXES, Conversion, make_picture_decoder
from fedsys.data.readers.torch_datasets import read_torch
from fedsys.data.readers.tree import FolderLayout, Place, find_layout
from fedsys.errors import InputError

FIRE_CLASSES = (*fire.FIRE_FOLDERS, "no_fire")
SPLITS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(["test", "testing"], "test")
SPLITS |= dict.fromkeys(["val", "valid", "validation"], "validation")


class Entry(NamedTuple):
    """A row of an index. What it has no column for is empty."""

    split: str
    label: str
    owner: str


class Tree(NamedTuple):
    pixels: Rows
    folders: list[str]
    """Each picture's class folder."""
    in_test: np.ndarray

    def label(self, labels: list[int], classes: tuple[str, ...]) -> Splits:
        """A label of -1 leaves its picture out."""
        images = Images(self.pixels, np.array(labels, np.int64))
        train, test = ((images.labels >= 0) & side for side in (~self.in_test, self.in_test))
        return Splits(images[train], images[test], classes)


class SecondConversion(Conversion):
    """Of deep pictures it scales only the grey ones."""

    def find_deep_values(self, picture: Image.Image) -> np.ndarray | None:
        return np.asarray(picture) if picture.mode.startswith(("I", "F")) else None


class FirstConversion(Conversion):
    """It scales no picture, and keeps the top 8 bits of 16."""

    formats = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")

    def find_deep_values(self, picture: Image.Image) -> None:
        return None

    def to_rgb(self, picture: Image.Image, where: str) -> Image.Image:
        if picture.mode.startswith("I"):
            picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
        return super().to_rgb(picture, where)


def _assume_axes(request: Request, x: np.ndarray, where: str) -> str:
    request.heed("axes")
    return request.axes or (FRAMES if x.ndim == 5 else PICTURES)


def _take_labels_as_positions(
    request: Request, labels: Sequence[np.ndarray], names: Sequence[str]
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    second = request._replace(rules=SECOND)
    if labels[0].dtype.kind == "U":
        return number_labels(second, labels, names)
    by_name, classes = number_labels(second._replace(remarks=Remarks()), labels, names)
    differ = not all(map(np.array_equal, by_name, labels))
    if request.classes and all(map(is_number, request.classes)) and differ:
        request.doubt(
            f"The labels are taken as positions among the classes {abridge(classes)}, as the "
            "first release took them. To take them as names, set data.reader_version=3."
        )
    return [split.astype(np.int64) for split in labels], ()


def _read_first_fire(request: Request) -> Splits:
    tree = _read_tree(request, FIRE_CLASSES)
    fires = _find_fires(tree.folders, request)
    return tree.label([name in fires for name in tree.folders], request.classes)


def _read_second_fire(request: Request) -> Splits:
    placed = placing.place_files(request, list_contents(request), FIRE_CLASSES)
    fires = _find_fires((place.label for place in placed.places), request)
    fire.check_folders_around(placed, fires, request)
    return decode_splits(request, placed, request.classes, lambda name: int(name in fires))


def _find_fires(labels: Iterable[str], request: Request) -> set[str]:
    labels = set(labels)
    fires = {name for name in labels if fold_case(name) in fire.FIRE_FOLDERS}
    fire.check_no_fires(labels - fires, request)
    return fires


def _read_first_folder(request: Request) -> Splits:
    tree = _read_tree(request, known=[fold_case(name) for name in request.classes])
    found = {fold_case(name): normalize("NFC", name) for name in reversed(tree.folders)}
    classes = request.classes or tuple(found[key] for key in sorted(found))
    label_of = {fold_case(name): label for label, name in enumerate(classes)}
    request.remarks.left_out |= {name for name in tree.folders if fold_case(name) not in label_of}
    request.remarks.skipped.extend(
        f"a picture in {name}/, which is not among data.classes."
        for name in tree.folders
        if fold_case(name) not in label_of
    )
    return tree.label([label_of.get(fold_case(name), -1) for name in tree.folders], classes)


def _read_tree(request: Request, known: Collection[str]) -> Tree:
    root = request.require_path()
    files = [file for file in list_unpacked(root) if not request.ignores(file.name)]
    pictures = [file for file in files if file.suffix in SUFFIXES]
    top = _count_wrappers(pictures, known)
    indexes = [f for f in files if f.name.split("/")[top:] == ["index.csv"]]
    listed = _read_index(indexes[0]) if indexes else {}
    keys = [_normalise_path("/".join(file.name.split("/")[top:])) for file in pictures]
    skipped = request.remarks.skipped
    skipped += [
        f"{key} is in index.csv, but not in {root}." for key in sorted(listed.keys() - keys)
    ]

    pixels, problems, _ = decode_files(root, pictures, make_picture_decoder(request))
    rows, folders, splits = [], [], []
    for row, (file, key) in enumerate(zip(pictures, keys, strict=True)):
        parents = key.split("/")[:-1]
        split = (
            SPLITS[fold_case(parents.pop(0))]
            if parents and fold_case(parents[0]) in SPLITS
            else "train"
        )
        if row in problems:
            skipped.append(problems[row])
        elif not parents:
            skipped.append(f"{file.location} is in no class's folder.")
        elif indexes and key not in listed:
            skipped.append(f"{file.location} is not in index.csv.")
        else:
            rows.append(row)
            folders.append(parents[0])
            splits.append(listed[key].split if indexes else split)
    if not rows:
        wanted = "readable pictures in class folders"
        raise explain_absence(request.name, root, wanted, *skipped[:1])
    # A validation folder is the test set where there is no other, and else more to train on.
    in_test = np.array(splits) == ("test" if "test" in splits else "validation")
    return Tree(pixels[np.array(rows)], folders, in_test)


def _count_wrappers(files: list[File], known: Collection[str]) -> int:
    """How many folders merely enclose everything, as when a zip holds one folder.

    A lone folder is a class, not an enclosure, if it has a `known` name and holds no others, or
    if it holds nothing but pictures.
    """
    folders = [name.split("/") for name in {file.folder for file in files} if name]
    depth = 0
    while True:
        here, below = (_list_level(folders, level) for level in (depth, depth + 1))
        is_class = not below or (here <= set(known) and not below & {*known, *SPLITS})
        if len(here) != 1 or here & SPLITS.keys() or is_class:
            return depth
        depth += 1


def _list_level(folders: list[list[str]], level: int) -> set[str]:
    return {fold_case(parts[level]) for parts in folders if len(parts) > level}


def _normalise_path(path: str) -> str:
    return str(PurePosixPath(normalize("NFC", path).replace("\\", "/")))


def _consult_index(request: Request, contents: Contents, known: list[str]) -> placing.Reading:
    """No table is read but index.csv."""
    index = _find_index(contents)
    listed = _read_index(index, request.owner) if index else {}
    has_owners = any(entry.owner for entry in listed.values())
    layout = find_layout(request, contents.folders, known, has_owners)
    places = placing.place_by_folders(contents, layout)
    if index:
        places = _apply_index(request, places, layout, index, listed)
    split_by_path = not any(entry.split for entry in listed.values())
    return placing.Reading(layout, places, split_by_path, {index} if index else set())


def _find_index(contents: Contents) -> File | None:
    """The nearest one above all the samples."""
    indexes = [
        file
        for file in contents.texts
        if file.path.name.lower() == "index.csv"
        and all(f"{f}/".startswith(file.name[: -len("index.csv")]) for f in contents.folders if f)
    ]
    return max(indexes, key=lambda file: len(file.name), default=None)


def _read_index(file: File, owner: str | None = None) -> dict[str, Entry]:
    """Each file's first row, by its path."""
    try:
        with io.TextIOWrapper(file.open(), encoding="utf-8-sig", newline="") as text:
            header, *rows = [row for row in csv.reader(text) if "".join(row).strip()]
        names = [name.strip().lower() for name in header]
        owners = [n for n in OWNER_COLUMNS if n in names] if owner == AUTO else [owner or ""]
        listed: dict[str, Entry] = {}
        for row in rows:
            cells = dict(zip(names, map(str.strip, row), strict=False)) | {"": ""}
            label = " ".join(cells.get("label", "").split())
            whose = " ".join(cells[next(iter(owners), "").lower()].split())
            split = cells.get("split", "").lower()
            if "split" in names and split not in ("train", "test"):
                raise ValueError(split)
            listed.setdefault(_normalise_path(cells["path"]), Entry(split, label, whose))
    except Exception as error:  # from a missing cell, from decoding, from csv or from zipfile
        raise InputError(
            f"{file.location} is no index that this run's release could read ({error!r:.80}). "
            "Set data.reader_version=3."
        ) from None
    return listed


def _apply_index(
    request: Request,
    places: dict[File, Place | None],
    layout: FolderLayout,
    index: File,
    listed: dict[str, Entry],
) -> dict[File, Place | None]:
    """The files that the index lists, and their places as the second release amended them."""
    base = index.name[: -len("index.csv")]
    keys = {file: _normalise_path(file.name.removeprefix(base)) for file in places}
    if listed.keys().isdisjoint(keys.values()):
        keys = {file: _normalise_path(file.name.removeprefix(layout.top)) for file in places}
    rows = {file: listed[key] for file, key in keys.items() if key in listed}
    skipped = request.remarks.skipped
    skipped += [f"{key} is only in index.csv." for key in sorted(listed.keys() - keys.values())]
    skipped += [f"{file.location} is not in index.csv." for file in places if file not in rows]
    places = {file: places[file] for file in rows}

    classes = {file: place and fold_class(place.label) for file, place in places.items()}
    pairs = {(classes[file], entry.label) for file, entry in rows.items() if entry.label}
    folders, labels = ({pair[part] for pair in pairs} for part in (0, 1))
    crossing = len(pairs) > max(len(folders), len(labels))
    if not request.layout and (None in folders or len(folders) == 1 < len(labels) or crossing):
        layout.places.clear()
        layout.doubts.clear()
        named = {f: map(find_side, f.folder.removeprefix(base).split("/")) for f in rows}
        sides = {file: next(filter(None, found), "") for file, found in named.items()}
        sides = sides if len(set(sides.values()) - {""}) > 1 else {}
        for file, place in places.items():
            side = (place and place.side) or sides.get(file, "")
            label = rows[file].label
            places[file] = Place(label, side, start=len(base)) if label else None
    elif not request.layout and len(folders) != len(labels) and not request.classes:
        request.doubt("The labels in index.csv are not the folders, which are read as the classes.")
    return {
        file: p and p._replace(side=rows[file].split or p.side, owner=rows[file].owner or p.owner)
        for file, p in places.items()
    }


def _leave_unchanged(request: Request, given: Any, *_: Any) -> Any:
    return given


def _find_nothing(*_: Any) -> None:
    return None


def _follow_second_rules(step: Callable[..., Splits]) -> Callable[..., Splits]:
    """For a form of data that the first rules did not have."""
    return lambda request, *args: step(request._replace(rules=SECOND), *args)


SECOND = Rules(
    number=2,
    strict=False,
    replacements={
        Conversion: SecondConversion,
        fire.read_fire: _read_second_fire,
        huggingface.holds_files: _find_nothing,
        huggingface.read_stored_bytes: _find_nothing,
        placing.consult_tables: _consult_index,
        put_alarm_last: _leave_unchanged,
        recordings.interpret: _leave_unchanged,
        recordings.read_first: _find_nothing,  # so all are taken for a camera's events
        scale_to_bytes: _leave_unchanged,
        standardise_names: _leave_unchanged,
    },
)
FIRST = Rules(
    number=1,
    strict=False,
    allows_one_class=True,
    replacements={
        **SECOND.replacements,
        Conversion: FirstConversion,
        fire.read_fire: _read_first_fire,
        read_folder: _read_first_folder,
        read_torch: _follow_second_rules(read_torch),
        guess_axes: _assume_axes,
        huggingface.read_huggingface: _follow_second_rules(huggingface.read_huggingface),
        number_labels: _take_labels_as_positions,
    },
)
RULES = {1: FIRST, 2: SECOND}
