"""Gives each file of a folder or zip its class, split and owner, and accounts for the rest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from fedsys.data.cards import not_found
from fedsys.data.contents import SAMPLE_SUFFIXES, Contents, contents_of
from fedsys.data.index import Entry, index_key, read_index
from fedsys.data.layout import REMEDY, Layout, Place, inferred
from fedsys.data.listing import File, list_files
from fedsys.data.names import class_key, side_named, some
from fedsys.data.patterns import spelled_out
from fedsys.data.reading import AUTO, Request
from fedsys.errors import InputError

INDEX = "index.csv"


class Placed(NamedTuple):
    """The files that have a class."""

    files: list[File]
    places: list[Place]
    are_recordings: bool
    split_by_path: bool


def place_files(request: Request, known: Iterable[str]) -> Placed:
    root = request.needed_path()
    contents = contents_of(root)
    counts = Counter(file.folder for file in contents.samples)
    index = _index_among(contents.texts, counts)
    if request.owner not in (None, AUTO) and not index:
        raise InputError(f"data.owner names a column, and {root} has no index.csv. Remove it.")
    listed = read_index(index, request.owner) if index else {}
    layout = _layout(request, counts, known, any(entry.owner for entry in listed.values()))

    files = contents.samples
    of_folder = {folder: layout.place_of(folder) for folder in counts}
    places = [of_folder[file.folder] for file in files]
    if index:
        request.remarks.notes.append(f"The files are those that {index.name} lists.")
        files, places = _indexed(request, files, places, layout, index, listed)
    _account_for_unplaced(request, [f for f, place in zip(files, places, strict=True) if not place])
    if not any(places):
        hint = f"Where files lie flat, an index.csv can label them. Otherwise {REMEDY}"
        raise not_found(request.name, root, "readable pictures in class folders", hint)

    request.remarks.warnings += [*layout.warnings, *_merged(layout), *_empty(contents, layout)]
    request.remarks.skipped += [*_unread(contents, layout), *_still_packed(root, contents)]
    request.remarks.notes += _notes(contents, layout, index)
    return Placed(
        files=[file for file, place in zip(files, places, strict=True) if place],
        places=[place for place in places if place],
        are_recordings=contents.are_recordings,
        split_by_path=not any(entry.split for entry in listed.values()),
    )


def _layout(
    request: Request, counts: Counter[str], known: Iterable[str], owners_are_listed: bool
) -> Layout:
    if request.layout:
        return spelled_out(counts, request.layout, request.test_layout)
    try:
        return inferred(counts, known, by_owner=bool(request.owner) and not owners_are_listed)
    except InputError as error:
        raise InputError(f"In {request.path}, {error}") from None


def _index_among(texts: list[File], folders: Collection[str]) -> File | None:
    """The nearest one above all the samples."""
    indexes = [
        file
        for file in texts
        if file.path.name.lower() == INDEX
        and all(f"{folder}/".startswith(file.name[: -len(INDEX)]) for folder in folders if folder)
    ]
    return max(indexes, key=lambda file: len(file.name), default=None)


def _indexed(
    request: Request,
    files: list[File],
    places: list[Place | None],
    layout: Layout,
    index: File,
    listed: dict[str, Entry],
) -> tuple[list[File], list[Place | None]]:
    """The files that the index lists, and their places as it amends them."""
    base = index.name[: -len(INDEX)]
    keys = [index_key(file.name.removeprefix(base)) for file in files]
    if listed.keys().isdisjoint(keys):  # its paths may start further in, as from images/
        keys = [index_key(file.name.removeprefix(layout.top)) for file in files]
    if listed.keys().isdisjoint(keys):
        raise InputError(
            f"{index.location} lists none of the files beside it, such as {some(keys[:1])}. "
            "Give each path from its own folder."
        )
    skipped = request.remarks.skipped
    absent = sorted(listed.keys() - keys)
    skipped += [f"{key} is in index.csv, but not in {request.path}." for key in absent]
    skipped += [
        f"{file.location} is not in index.csv."
        for file, key in zip(files, keys, strict=True)
        if key not in listed
    ]
    rows = [
        (f, p, listed[key]) for f, p, key in zip(files, places, keys, strict=True) if key in listed
    ]

    by_column = not request.layout and _column_labels(request, [row[1:] for row in rows])
    if by_column:
        request.remarks.notes.append("The classes are those of its column label.")
        layout.places.clear()
        layout.warnings.clear()
    amended: list[Place | None] = []
    sides = _sides_by_name({file.folder for file, _, _ in rows}, base)
    for file, place, entry in rows:
        if by_column:
            side = (place and place.side) or sides.get(file.folder, "")
            place = Place(entry.label, side, start=len(base)) if entry.label else None
        if place:
            place = place._replace(side=entry.split or place.side, owner=entry.owner or place.owner)
        amended.append(place)
    return [file for file, _, _ in rows], amended


def _sides_by_name(folders: set[str], base: str) -> dict[str, str]:
    """The split of each folder in which files lie flat, if the names speak of more than one."""
    named = {folder: map(side_named, folder.removeprefix(base).split("/")) for folder in folders}
    sides = {folder: next(filter(None, found), "") for folder, found in named.items()}
    return sides if len(set(sides.values()) - {""}) > 1 else {}


def _column_labels(request: Request, rows: Sequence[tuple[Place | None, Entry]]) -> bool:
    """Whether the column label tells the classes, because the folders do not."""
    pairs = {
        (place and class_key(place.label), entry.label) for place, entry in rows if entry.label
    }
    folders = {folder for folder, _ in pairs}
    labels = {label for _, label in pairs}
    if None in folders or (len(folders) == 1 and len(labels) > 1):
        return True
    # Labels that rename, merge or subdivide the folders leave those as the classes.
    crossing = len(pairs) > max(len(folders), len(labels))
    if crossing:
        request.remarks.warnings.append(
            "The labels in index.csv disagree with the files' folders, and the labels are taken. "
            "To take the folders, set data.layout."
        )
    return crossing


def _account_for_unplaced(request: Request, files: list[File]) -> None:
    if request.layout and files:
        folders = some(dict.fromkeys(f"{file.folder or '.'}/" for file in files))
        request.remarks.notes.append(
            f"data.layout leaves out {len(files):,} file(s), in {folders}."
        )
    elif files:
        places = (f"a file in {file.folder}/" if file.folder else file.location for file in files)
        request.remarks.skipped += [f"{where} is in no class's folder." for where in places]


def _merged(layout: Layout) -> Iterator[str]:
    """Folders side by side, such as A/ and a/, may have been meant as two classes."""
    spellings = defaultdict(set)
    for path, place in layout.places.items():
        spellings[path[: place.start], class_key(place.label)].add(normalize("NFC", place.label))
    if merged := {" and ".join(sorted(names)) for names in spellings.values() if len(names) > 1}:
        yield f"These folders are read as one class each: {some(sorted(merged))}. Rename them."


def _empty(contents: Contents, layout: Layout) -> Iterator[str]:
    """A folder beside the classes, with nothing but text in it."""
    holders = {path[: place.start] for path, place in layout.places.items()}
    classes = {class_key(place.label) for place in layout.places.values()}
    with_samples = {file.folder for file in contents.samples}
    folders = {
        f"{folder}/"
        for folder in {file.folder for file in contents.texts} - with_samples - {""}
        if folder[: folder.rfind("/") + 1] in holders
        and class_key(folder.rpartition("/")[2]) not in classes
    }
    if folders:
        yield f"{some(sorted(folders))} is no class, as it holds only text files."


def _unread(contents: Contents, layout: Layout) -> Iterator[str]:
    for file in contents.unread:
        if _is_inside(file, layout):
            kind = "recording" if contents.are_recordings else "picture"
            yield f"a {file.suffix or 'binary'} file in {file.folder}/ is no {kind} that is read."


def _is_inside(file: File, layout: Layout) -> bool:
    return file.name.startswith(layout.top) and "/" in file.name[len(layout.top) :]


def _still_packed(root: Path, contents: Contents) -> Iterator[str]:
    """The zips beside the class folders from which nothing has been unpacked."""
    for file in contents.unread:
        if file.suffix == ".zip" and not file.folder and not file.member:
            with suppress(InputError):
                packed = (f for f in list_files(root / file.name) if f.suffix in SAMPLE_SUFFIXES)
                tails = {_tail(f"{file.path.stem}/{each.name}") for each in packed}
                if tails and tails.isdisjoint(_tail(each.name) for each in contents.samples):
                    yield f"{file.location} has not been unpacked, as the files beside it have."


def _tail(path: str) -> tuple[str, ...]:
    return tuple(path.split("/")[-2:])


def _notes(contents: Contents, layout: Layout, index: File | None) -> Iterator[str]:
    holders = defaultdict(set)
    for path, place in layout.places.items():
        before = path[: place.start].split("/")
        levels = ["OWNER" if name and name == place.owner else name for name in before]
        after = path[place.start + len(place.label) :]
        holders[place.side].add(f"{'/'.join(levels)}CLASS{after}")
    for side, paths in sorted(holders.items()):
        yield f"Folders{f' named as {side}' if side else ''}: {some(sorted(paths))}"
    outside = (file for file in contents.unread if not _is_inside(file, layout))
    others = Counter(f.suffix or "other" for f in [*contents.texts, *outside] if f != index)
    if others:
        kinds = some(f"{count:,} {suffix}" for suffix, count in others.items())
        yield f"Passed over, as they are no samples: {kinds} file(s)."
