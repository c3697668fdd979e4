"""Gives each file of a folder or zip its class, split and owner, and accounts for the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from fedsys.data.names import abridge, find_side, fold_class, is_holdout, split_words
from fedsys.data.readers.base import AUTO, Request, replaceable
from fedsys.data.readers.cards import explain_absence
from fedsys.data.readers.contents import SAMPLE_SUFFIXES, Contents
from fedsys.data.readers.entries import Entry, find_owner_column, read_entries
from fedsys.data.readers.index import Finder, find_tables
from fedsys.data.readers.listing import File, list_files
from fedsys.data.readers.tree import REMEDY, FolderLayout, Place, find_flat_sides, find_layout
from fedsys.errors import InputError

MASK = re.compile("(?:mask|trimap|segmentation|ground_?truth)s?", re.IGNORECASE)


class Placed(NamedTuple):
    """The files that have a class."""

    files: list[File]
    places: list[Place]
    are_recordings: bool
    split_by_path: bool


class Reading(NamedTuple):
    layout: FolderLayout
    places: dict[File, Place | None]
    """None for a file that has no class. One that is not here has been accounted for."""
    split_by_path: bool
    tables: set[File]


def place_files(request: Request, contents: Contents, known: Iterable[str]) -> Placed:
    root = request.require_path()
    request.heed("layout", "test_layout")
    layout, places, split_by_path, tables = consult_tables(request, contents, list(known))
    placed = {file: place for file, place in places.items() if place}
    if not placed:
        hint = f"Where files lie flat, a table such as index.csv can label them. Otherwise {REMEDY}"
        raise explain_absence(request.name, root, "readable pictures in class folders", hint)
    for doubt in [*layout.doubts, *_find_lost_classes(request, contents, layout)]:
        request.doubt(doubt)
    if request.rules.strict and not request.layout:
        _refuse_masks(placed, contents)
        refuse_unused_splits(placed, contents, tables)
    check_holdout({(f.folder, place.side) for f, place in placed.items()}, request)
    _account_for_unplaced(request, [file for file in places if file not in placed], len(placed))
    request.remarks.skipped += [
        *_name_unread(contents, layout, tables),
        *_name_packed(root, contents),
    ]
    request.remarks.notes += _describe_layout(contents, layout, tables)
    return Placed(list(placed), list(placed.values()), contents.are_recordings, split_by_path)


def place_by_folders(contents: Contents, layout: FolderLayout) -> dict[File, Place | None]:
    of_folder = {folder: layout.find_place(folder) for folder in contents.folders}
    return {file: of_folder[file.folder] for file in contents.samples}


@replaceable
def consult_tables(request: Request, contents: Contents, known: list[str]) -> Reading:
    """A table's labels win. Where they agree with the folders, those label the other files."""
    if not contents.samples:
        return Reading(find_layout(request, contents.folders, known, False), {}, True, set())
    finder = Finder(contents)
    tables = find_tables(contents, finder, request)
    has_owners = any(find_owner_column(table, request) is not None for table in tables)
    if request.owner not in (None, AUTO) and not has_owners:
        columns = abridge(dict.fromkeys(name for table in tables for name in table.header), 12)
        raise InputError(
            f"data.owner: {request.path} has no column {request.owner!r}. "
            + (f"Its tables have {columns}." if tables else "It has no table, so remove it.")
        )
    layout = find_layout(request, contents.folders, known, has_owners)
    places = place_by_folders(contents, layout)
    classes = {file.name: fold_class(place.label) for file, place in places.items() if place}
    entries = read_entries(tables, finder, classes, request)
    labels = {name: fold_class(entry.label) for name, entry in entries.items() if entry.label}
    folders_hold = set(labels.values()) <= set(classes.values()) and all(
        classes.get(name, label) == label for name, label in labels.items()
    )
    if labels:
        layout.doubts.clear()
    if not folders_hold:
        layout.places.clear()

    sides = find_flat_sides(contents.folders)
    indexes = tuple(table.base for table in tables if table.is_index)
    for file, place in list(places.items()):
        entry = entries.get(file.name)
        if not entry and file.name.startswith(indexes):
            request.remarks.skipped.append(f"{file.location} is not in index.csv.")
            del places[file]
        elif entry and (request.ignores(entry.label) or request.ignores(entry.split)):
            del places[file]
        else:
            places[file] = _amend(place, folders_hold, entry, sides[file.folder])
    check_holdout({(e.split, find_side(e.split)) for e in entries.values()}, request)
    split_by_path = not any(entry.split and entry.table.is_index for entry in entries.values())
    return Reading(layout, places, split_by_path, {e.table.file for e in entries.values()})


def _amend(place: Place | None, holds: bool, entry: Entry | None, side: str) -> Place | None:
    if not entry:
        return place if holds else None
    if not (place and holds):
        side, owner = (place.side or side, place.owner) if place else (side, "")
        place = Place(entry.label, side, owner, len(entry.table.base)) if entry.label else None
    return place and place._replace(
        side=find_side(entry.split) or place.side, owner=entry.owner or place.owner
    )


def check_holdout(sides: set[tuple[str, str]], request: Request) -> None:
    """Beside a test set, a validation set is trained on. Some names forbid that."""
    validation = (path for path, side in sides if side == "validation")
    held = {name for path in validation for name in path.split("/") if is_holdout(name)}
    if held and any(side == "test" for _, side in sides):
        request.doubt(
            f"{abridge(sorted(held))} would be trained on, as there is a test set too. Leave one "
            "of them out with data.ignore, or choose the sets with data.layout and "
            "data.test_layout."
        )


def _refuse_masks(placed: dict[File, Place], contents: Contents) -> None:
    """A file that is named for a mask, and has the name of another sample, is that one's mask."""
    suspects = [file for file in placed if MASK.search(file.name)]
    photos = [file for file in contents.samples if not MASK.search(file.name)] if suspects else []
    stems = {file.path.stem for file in photos}
    for file in suspects:
        *folders, name = file.name.rpartition(".")[0].split("/")
        named = [part for part in folders if MASK.fullmatch(part) and part != placed[file].label]
        ending = re.search(rf"[ _-]{MASK.pattern}[\d_]*$", name, re.IGNORECASE)
        if (named or ending) and name[: ending.start() if ending else None] in stems:
            pattern = f"*{ending[0].rstrip('0123456789_')}*" if ending else named[0]
            raise InputError(
                f"{file.location} looks like the mask of another sample. Leave those out with "
                f"""'data.ignore=["{pattern}"]', or set data.layout if they are samples. """
                "To learn the masks, set task.name=segmentation."
            )


def refuse_unused_splits(placed: dict[File, Place], contents: Contents, tables: set[File]) -> None:
    """Or its test samples would be trained on."""
    unused = [f for f in contents.texts if f not in tables and "split" in split_words(f.path.stem)]
    if unused and not any(place.side for place in placed.values()):
        raise InputError(
            f"{unused[0].location} may give the test set, but is no table with the files' names "
            "and a column split. Save it as one, or leave it out with data.ignore."
        )


def _account_for_unplaced(request: Request, files: list[File], placed: int) -> None:
    counts = Counter(f"{file.folder or '.'}/" for file in files)
    if request.layout and files:
        note = f"data.layout leaves out {len(files):,} file(s), in {abridge(counts)}."
        request.remarks.notes.append(note)
        return
    # A test set often comes without labels, and may well be the larger.
    others = [folder for folder in counts if find_side(folder) in ("", "train")]
    if sum(counts[folder] for folder in others) > placed:
        request.doubt(
            f"Most files in {request.path} have no class, from a folder or a table: those in "
            f"{abridge(others)}. Label them, or else {REMEDY}"
        )
    places = (f"a file in {file.folder}/" if file.folder else file.location for file in files)
    request.remarks.skipped += [
        f"{where} is in no class's folder, and no table labels it." for where in places
    ]


def _find_lost_classes(request: Request, contents: Contents, layout: FolderLayout) -> Iterator[str]:
    """Folders beside the classes, such as A/ by a/, that may have been meant as classes too."""
    spellings = defaultdict(set)
    for path, place in layout.places.items():
        spellings[path[: place.start], fold_class(place.label)].add(normalize("NFC", place.label))
    merged = {" and ".join(sorted(names)) for names in spellings.values() if len(names) > 1}
    if merged and not request.classes:
        yield (
            f"These folders would be one class each: {abridge(sorted(merged))}. Rename them, or "
            "set data.classes if that is right."
        )
    if folders := sorted(_find_beside_classes(contents.unread, layout)):
        yield (
            f"{abridge(folders)} would be no class, as none of its files is of a format that is "
            "read. Convert them, or leave it out with data.ignore."
        )


def _find_beside_classes(files: list[File], layout: FolderLayout) -> set[str]:
    holders = {path[: place.start] for path, place in layout.places.items()}
    classes = {fold_class(place.label) for place in layout.places.values()}
    return {
        f"{folder}/"
        for folder in {file.folder for file in files} - {""}
        if folder[: folder.rfind("/") + 1] in holders
        and fold_class(folder.rpartition("/")[2]) not in classes
    }


def _name_unread(contents: Contents, layout: FolderLayout, tables: set[File]) -> Iterator[str]:
    texts = [file for file in contents.texts if file not in tables]
    for folder in sorted(_find_beside_classes(texts, layout)):
        yield f"{folder} is no class, as it holds only text files."
    for file in contents.unread:
        if _is_inside(file, layout) and file not in tables:
            kind = "recording" if contents.are_recordings else "picture"
            yield f"a {file.suffix or 'binary'} file in {file.folder}/ is no {kind} that is read."


def _is_inside(file: File, layout: FolderLayout) -> bool:
    return file.name.startswith(layout.top) and "/" in file.name[len(layout.top) :]


def _name_packed(root: Path, contents: Contents) -> Iterator[str]:
    """The zips beside the class folders from which nothing has been unpacked."""
    for file in contents.unread:
        if file.suffix == ".zip" and not file.folder and not file.member:
            with suppress(InputError):
                packed = (f for f in list_files(root / file.name) if f.suffix in SAMPLE_SUFFIXES)
                tails = {_cut_tail(f"{file.path.stem}/{each.name}") for each in packed}
                if tails and tails.isdisjoint(_cut_tail(each.name) for each in contents.samples):
                    yield f"{file.location} has not been unpacked, as the files beside it have."


def _cut_tail(path: str) -> tuple[str, ...]:
    return tuple(path.split("/")[-2:])


def _describe_layout(contents: Contents, layout: FolderLayout, tables: set[File]) -> Iterator[str]:
    holders = defaultdict(set)
    for path, place in layout.places.items():
        before = path[: place.start].split("/")
        levels = ["OWNER" if name and name == place.owner else name for name in before]
        after = path[place.start + len(place.label) :]
        holders[place.side].add(f"{'/'.join(levels)}CLASS{after}")
    for side, paths in sorted(holders.items()):
        yield f"Folders{f' named as {side}' if side else ''}: {abridge(sorted(paths))}"
    outside = (file for file in contents.unread if not _is_inside(file, layout))
    others = Counter(f.suffix or "other" for f in [*contents.texts, *outside] if f not in tables)
    if others:
        kinds = abridge(f"{count:,} {suffix}" for suffix, count in others.items())
        yield f"Passed over, as they are no samples: {kinds} file(s)."
