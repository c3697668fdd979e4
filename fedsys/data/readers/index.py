"""Finds the tables that list the samples, and the file that each of their rows means."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

from fedsys.data.names import (
    abridge,
    find_side,
    fold_case,
    fold_class,
    is_number,
    normalise_number,
    split_words,
)
from fedsys.data.readers import tables
from fedsys.data.readers.base import Request
from fedsys.data.readers.contents import SAMPLE_SUFFIXES, Contents
from fedsys.data.readers.listing import File
from fedsys.data.readers.tables import Row
from fedsys.errors import InputError

INDEX = "index.csv"
# Column names are compared without their case, spaces and underscores.
FILE_COLUMN = re.compile(
    r"((image|img|picture|photo|file)(file)?(name|path|id)?|(rel)?path|fname)s?"
)
ID_COLUMNS = ("id", "idcode", "name")
LABEL_COLUMN = re.compile(
    r"(label|class|category|target)(s|es|id|name|index|idx)?|y|diagnosis|dx|species|breed"
)
HEADER_ROWS = 20
NOT_LABELS = re.compile("submission|prediction|^~[$]")
"""A competition's dummy answers, a model's own, and the lock of an open workbook."""


class Table(NamedTuple):
    """A table in which one column names samples."""

    file: File
    header: list[str]
    """The names of its columns, or their numbers where it has none."""
    column: int
    rows: list[Row]
    side: str
    """The split that it is named for, as train.csv is and train_test_split.csv is not."""

    @property
    def names(self) -> list[str]:
        return list(map(fold_column, self.header))

    @property
    def is_index(self) -> bool:
        return self.file.name[len(self.base) :].lower() == INDEX

    @property
    def base(self) -> str:
        """Its folder, as its samples' paths begin."""
        return self.file.name[: self.file.name.rfind("/") + 1]

    def find_column(self, name: str) -> int:
        if self.names.count(name) > 1:
            raise InputError(f"{self.file.location} has two columns called {name}. Rename one.")
        return self.names.index(name)

    def locate(self, row: Row) -> str:
        return f"{self.file.location}, line {row.line}"


def fold_column(name: str) -> str:
    return re.sub(r"[\W_]", "", fold_case(normalize("NFKC", name)))


class Finder:
    """Samples by any ending of their path, whatever its case, its suffix and its leading zeros."""

    def __init__(self, contents: Contents) -> None:
        self.samples = contents.samples
        self.sides = {name: set(map(find_side, name.split("/"))) for name in contents.folders}

    @cached_property
    def stems(self) -> set[str]:
        return {_fold_stem(file.name.rpartition("/")[2]) for file in self.samples}

    @cached_property
    def _by_ending(self) -> dict[str, list[File]]:
        """A whole path begins with a /."""
        found = defaultdict(list)
        for file in self.samples:
            endings = _list_endings(file.name)
            for ending in (f"/{endings[0]}", *endings):
                found[ending].append(file)
        return found

    def find(self, cell: str, base: str) -> list[File]:
        """A path may start from the table, from further in, or from another machine's root."""
        whole, *shorter = endings = _list_endings(cell)
        if endings[-1] not in self.stems:
            return []
        starts = (f"/{fold_case(base)}", "/")
        keys = [starts[0] + whole, whole, *(start + end for end in shorter for start in starts)]
        return next(filter(None, map(self._by_ending.get, keys)), [])

    def match_rows(self, table: Table) -> Iterator[tuple[Row, File | None]]:
        """A bare name is sought under the table's folder, and in the split that it is named for."""
        near = {f for f in self.sides if f"{f}/".startswith(table.base)} or set(self.sides)
        side = table.side
        near = {folder for folder in near if side and side in self.sides[folder]} or near
        for row in table.rows:
            cell = row.cell(table.column)
            found = self.find(cell, table.base)
            if "/" not in cell and "\\" not in cell:
                found = [file for file in found if file.folder in near]
            if len(found) > 1:
                found = [f for f in found if cell.lower().endswith(f.suffix)] or found
                cells = set(
                    map(fold_case, row.cells)
                )  # its class, split or owner may be its folder
                shared = [len(cells.intersection(fold_case(f.folder).split("/"))) for f in found]
                most = max(shared)
                found = [file for file, count in zip(found, shared, strict=True) if count == most]
            if len(found) > 1:
                raise InputError(
                    f"{table.locate(row)}: {cell!r:.80} may be {abridge(f.name for f in found)}. "
                    "Give the whole path, or leave out the table or the other files with "
                    "data.ignore."
                )
            yield row, found[0] if found else None


def _list_endings(path: str) -> list[str]:
    """The longest first."""
    *folders, name = [p for p in fold_case(path).replace("\\", "/").split("/") if p.strip(".")] or [
        ""
    ]
    parts = [*folders, _fold_stem(name)]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _fold_stem(name: str) -> str:
    return fold_class(name.rpartition(".")[0] if _has_suffix(name) else normalise_number(name))


def _has_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SAMPLE_SUFFIXES


def find_tables(contents: Contents, finder: Finder, request: Request) -> list[Table]:
    """With `data.layout`, which says that the folders are the classes, only an index.csv."""
    found = []
    for file in [*contents.texts, *contents.unread]:
        name = file.path.name.lower()
        is_sidecar = file.suffix == ".txt" and _fold_stem(file.path.stem) in finder.stems
        if file.suffix not in tables.SUFFIXES or is_sidecar or NOT_LABELS.search(name):
            continue
        if request.layout and name != INDEX:
            continue
        try:
            sheets = tables.read_sheets(file)
        except InputError:
            if file.suffix == ".txt":  # as a rule it is prose
                continue
            raise
        own = [
            table for rows in sheets if rows and (table := _find_table(file, rows, finder, request))
        ]
        if name == INDEX and not own:
            raise _explain_no_match(file, contents.samples[0].name)
        found += own
    return found


def _find_table(file: File, rows: list[Row], finder: Finder, request: Request) -> Table | None:
    """The header is the row with the most usual names, so a title above it does no harm."""
    chosen = [fold_column(name) for name in request.columns or () if not is_number(name)]

    def rank(name: str) -> int:
        """How surely a column of this name is that of the files."""
        return (
            3 * (name in chosen[:1]) or 2 * bool(FILE_COLUMN.fullmatch(name)) or name in ID_COLUMNS
        )

    def count_usual(row: Row) -> tuple[int, int]:
        names = list(filter(None, map(fold_column, row.cells)))
        count = sum(bool(rank(n) or n in chosen or LABEL_COLUMN.fullmatch(n)) for n in names)
        return count, len(names)

    head = max(rows[:HEADER_ROWS], key=count_usual)
    names = list(map(fold_column, head.cells))
    sides = set(map(find_side, split_words(file.path.stem))) - {""}
    side = sides.pop() if len(sides) == 1 else ""
    table = Table(file, head.cells, 0, rows[rows.index(head) + 1 :], side)

    def count_matches(column: int) -> float:
        """Any column of numbers may seem to name 1.png and 2.png, so it needs a usual name."""
        cells = {row.cell(column) for row in rows} - {""}
        numbers = set(filter(is_number, map(normalise_number, cells)))
        others = (cell for cell in cells if not is_number(normalise_number(cell)))
        count = sum(bool(finder.find(cell, table.base)) for cell in others)
        if rank(names[column]):
            return count + sum(bool(finder.find(cell, table.base)) for cell in numbers) / 2
        return count * (2 * count >= min(len(table.rows), len(finder.samples)))

    counts = [count_matches(column) for column in range(len(names))]
    if not any(counts):
        is_labelled = any(LABEL_COLUMN.fullmatch(name) for name in names)
        if table.rows and is_labelled and max(map(rank, names)) > 1 and file.suffix != ".txt":
            raise _explain_no_match(file, finder.samples[0].name)
        return None
    matching = (column for column, count in enumerate(counts) if count)
    column = max(matching, key=lambda n: (rank(names[n]) == 3, counts[n], rank(names[n])))
    first = head.cells[column]
    if not rank(names[column]) and (_has_suffix(first) or finder.find(first, table.base)):
        return Table(file, [str(n + 1) for n in range(len(names))], column, rows, side)
    return table._replace(column=column)


def _explain_no_match(file: File, example: str) -> InputError:
    return InputError(
        f"{file.location} lists none of the files beside it, such as {example}. Give each one's "
        "path or name, or leave the table out with data.ignore."
    )
