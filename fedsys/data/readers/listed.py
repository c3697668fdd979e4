"""Files whose targets are no classes, and among them those with numbers or labels in a table."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from fedsys.data.names import abridge, find_side, fold_class, normalise_number, sort_names
from fedsys.data.readers.base import AUTO, Request, Splits
from fedsys.data.readers.cards import explain_absence
from fedsys.data.readers.contents import Contents, list_contents
from fedsys.data.readers.entries import FLAGS, MISSING, find_owner_column, read_unlabelled
from fedsys.data.readers.folders import decode_placed, divide_samples
from fedsys.data.readers.index import Finder, Table, find_tables, fold_column
from fedsys.data.readers.listing import File
from fedsys.data.readers.placing import Placed, check_holdout, refuse_unused_splits
from fedsys.data.readers.tree import Place, find_flat_sides
from fedsys.errors import InputError

MAX_LABELS = 1000
Cells = dict[File, tuple[str, list[str]]]
"""For each file, where its row is, and its cells in the columns of the targets."""


def read_listed(request: Request) -> Splits:
    contents = list_samples(request)
    finder = Finder(contents)
    tables = find_tables(contents, finder, request)
    columns = list_targets(request)
    cells = read_cells(tables, finder, columns) if columns else {}
    if not cells:
        headers = abridge(dict.fromkeys(name for table in tables for name in table.header), 12)
        raise InputError(
            f"task.name needs {request.targets} for the files of {request.path}. Name their "
            "column or columns in data.target. "
            + (f"Its tables have {headers}." if tables else "No table lists them yet.")
        )
    places = place_samples(request, contents, finder, tables, dict.fromkeys(cells, ""))
    skip_unlisted(request, [file for file in contents.samples if file not in cells], len(cells))
    rows = [cells[file] for file in places]
    texts = {normalise_number(cell).lower() for _, own in rows for cell in own}
    if request.targets == "labels" and len(columns) == 1 and not texts <= FLAGS.keys():
        targets, names = _read_tags(rows, request)
    else:
        parse = _parse_flag if request.targets == "labels" else _parse_number
        targets = np.array([[parse(cell, where) for cell in own] for where, own in rows])
        names = request.classes or columns
        if len(names) != len(columns) or (names != columns and set(names) == set(columns)):
            raise InputError("data.classes needs a name for each of data.target, in its order.")
    return gather_splits(request, contents, places, targets.astype(np.float32), names)


def list_samples(request: Request) -> Contents:
    contents = list_contents(request)
    if not contents.samples:
        raise explain_absence(request.name, request.require_path())
    return contents


def list_targets(request: Request) -> tuple[str, ...]:
    request.heed("target")
    return (request.target,) if isinstance(request.target, str) else request.target or ()


def read_cells(tables: Sequence[Table], finder: Finder, columns: Sequence[str]) -> Cells:
    """From the tables that have all these columns."""
    wanted = list(map(fold_column, columns))
    cells: Cells = {}
    for table in (table for table in tables if set(wanted) <= set(table.names)):
        positions = list(map(table.find_column, wanted))
        for row, file in finder.match_rows(table):
            own = list(map(row.cell, positions))
            if file and cells.setdefault(file, (table.locate(row), own))[1] != own:
                raise InputError(
                    f"{table.locate(row)} gives {file.name} other targets than {cells[file][0]}. "
                    "Keep one of the rows, or leave a table out with data.ignore."
                )
    return cells


def skip_unlisted(request: Request, files: Collection[File], listed: int) -> None:
    # A test set often comes without targets, and may well be the larger.
    others = [file.name for file in files if find_side(file.folder) != "test"]
    if len(others) > listed:
        request.doubt(
            f"Most files in {request.path} are in no table, such as {abridge(others)}. List them, "
            "or leave them out with data.ignore."
        )
    request.remarks.skipped += [f"{file.location} has no target in a table." for file in files]


def place_samples(
    request: Request,
    contents: Contents,
    finder: Finder,
    tables: list[Table],
    owners: Mapping[File, str],
) -> dict[File, Place]:
    """The split and the owner of these files. A table's win over those that their folders give."""
    has_owners = any(find_owner_column(table, request) is not None for table in tables)
    if request.owner not in (None, AUTO) and not has_owners:
        raise InputError(f"data.owner: no table in {request.path} has a column {request.owner!r}.")
    entries = read_unlabelled(tables, finder, request)
    sides = find_flat_sides({file.folder for file in contents.samples})
    places = {}
    for file in (file for file in contents.samples if file in owners):
        entry = entries.get(file.name)
        split, owner = (entry.split, entry.owner) if entry else ("", "")
        if request.owner and has_owners and not owner:
            raise InputError(
                f"No table gives {file.location} an owner. Add it, or use data.ignore."
            )
        if not request.ignores(split):
            side, start = find_side(split) or sides[file.folder], file.name.rfind("/") + 1
            places[file] = Place("", side, owner or owners[file], start)
    if not places:
        raise explain_absence(request.name, request.require_path(), "samples with targets")
    named = {(entry.split, find_side(entry.split)) for entry in entries.values()}
    named |= {(file.folder, place.side) for file, place in places.items()}
    check_holdout({(name, side) for name, side in named if not request.ignores(name)}, request)
    refuse_unused_splits(places, contents, {table.file for table in tables})
    return places


def gather_splits(
    request: Request,
    contents: Contents,
    places: Mapping[File, Place],
    targets: np.ndarray,
    names: tuple[str, ...],
    problems: Mapping[int, str] = {},
) -> Splits:
    """Decodes the files. `problems` are those of their targets, by position."""
    placed = Placed(list(places), list(places.values()), contents.are_recordings, True)
    samples, unread, _ = decode_placed(request, placed)
    unread = {**problems, **unread}
    request.remarks.skipped += [unread[position] for position in sorted(unread)]
    if 2 * len(unread) > len(places):
        raise InputError(f"Most files in {request.path} cannot be used: {unread[min(unread)]}")
    usable = ~np.isin(np.arange(len(places)), list(unread))
    return Splits(*divide_samples(request, placed, samples, targets, usable), names)


def _parse_number(cell: str, where: str) -> float:
    """With a decimal point or comma. 1,250 could be either of two numbers."""
    is_unclear = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell)
    try:
        number = math.nan if is_unclear else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        number = math.nan
    if not abs(number) < 1e38:
        raise InputError(
            f"{where}: {cell!r:.80} is no plain number, such as 1250 or 1.25. Correct it, or "
            "remove the row."
        )
    return number


def _parse_flag(cell: str, where: str) -> float:
    flag = FLAGS.get(normalise_number(cell).lower())
    if flag is None:
        raise InputError(f"{where}: {cell!r:.80} is not 0 or 1. Correct it, or remove the row.")
    return flag


def _read_tags(
    rows: list[tuple[str, list[str]]], request: Request
) -> tuple[np.ndarray, tuple[str, ...]]:
    """As in `cat|dog`, `cat, dog` or `['cat', 'dog']`; and `cat dog`, if no cell is like those."""
    cells = [own[0] for _, own in rows]
    has_marks = any(re.search(r"[|;,]", text) or text.startswith("[") for text in cells)
    by_space = not has_marks and not any(" " in name for name in request.classes)
    tags = [list(_split_tags(cell, by_space, request)) for cell in cells]
    spellings = {fold_class(tag): tag for own in reversed(tags) for tag in own}
    names = request.classes or tuple(sort_names(spellings.values()))
    if not 0 < len(names) <= MAX_LABELS:
        raise InputError(f"data.target has {len(names):,} labels, and needs 1 to {MAX_LABELS:,}.")
    positions = {fold_class(name): position for position, name in enumerate(names)}
    targets = np.zeros((len(rows), len(names)))
    for target, own, (where, _) in zip(targets, tags, rows, strict=True):
        for tag in own:
            if fold_class(tag) not in positions:
                raise InputError(
                    f"{where}: {tag!r:.80} is not among data.classes. Add it there, or leave it "
                    "out with data.ignore."
                )
            target[positions[fold_class(tag)]] = 1
    return targets, names


def _split_tags(cell: str, by_space: bool, request: Request) -> Iterator[str]:
    for part in cell.split() if by_space else re.split(r"[|;,]", cell):
        tag = normalise_number(" ".join(part.strip("[]'\" ").split()))
        if (tag in request.classes or not MISSING.fullmatch(tag)) and not request.ignores(tag):
            yield tag
