"""A table whose rows are samples: its header, and its columns as numbers or as categories."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedsys.data.names import abridge, fold_case
from fedsys.data.readers import tables
from fedsys.data.readers.axes import narrow_numbers
from fedsys.data.readers.cells import (
    GAPS,
    GAPS_AMONG_NUMBERS,
    Mark,
    find_mark,
    fold_cell,
    parse_number,
)
from fedsys.data.readers.listing import File
from fedsys.data.readers.tables import Row, read_sheets
from fedsys.errors import InputError

PARQUET = {".parquet", ".pq"}
SUFFIXES = tables.SUFFIXES | PARQUET
TEXT = {".csv", ".tsv", ".txt"}
MAX_CELLS = 30_000_000
MAX_VALUES = 500_000_000
TITLE_ROWS = 30
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Column(NamedTuple):
    """It gives a network one feature, or a 0 or 1 for each category.

    A gap is the category "" if there is one. Otherwise it is NaN in all, as a new category is.
    """

    name: str
    categories: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        """As `data.features` has them."""
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


Columns = tuple[Column, ...]


def list_features(columns: Columns) -> list[str]:
    return [feature for column in columns for feature in column.features]


def write_columns(columns: Columns) -> dict[str, list[dict[str, object]]]:
    """For the metadata of a model."""
    return {"columns": [column._asdict() for column in columns]} if columns else {}


def read_columns(about: dict[str, list[dict[str, str]]]) -> Columns:
    return tuple(Column(own["name"], tuple(own["categories"])) for own in about.get("columns", ()))


class Sheet:
    """Its header is the first row that has most of the `wanted` names."""

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str],
        missing: Sequence[str] | None = None,
        decimal: Mark | None = None,
        number: int | None = None,
    ) -> None:
        self.path, self.decimal = path, decimal
        self.missing = set(map(fold_cell, missing or ()))
        header, *rows = _choose_rows(path, wanted, number)
        rows = [row for row in rows if row.cells != header.cells]  # as files that were joined have
        if not rows:
            raise InputError(f"{path} has no row under its header. Check the file.")
        self.names = [" ".join(name.split()) for name in header.cells]
        if all(len(row.cells) == len(self.names) + 1 and row.cells[-1] for row in rows):
            self.names.insert(0, "")  # R names no column for the names of its rows
        self.rows = rows
        self._check_rows()
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(fold_case(name), []).append(place)

    def _check_rows(self) -> None:
        width = len(self.names)
        named = max((place for place, name in enumerate(self.names, 1) if name), default=0)
        for line, cells in self.rows:
            if len(cells) < named or any(cells[width:]):
                raise InputError(
                    f"{self.path}, line {line} has {len(cells)} cell(s), and the header {width}. "
                    "Look for a separator too many or too few, or for a quote that is not closed."
                )
        firsts = [next(filter(None, row.cells)) for row in self.rows]
        if TOTAL.fullmatch(firsts[-1]) and firsts.count(firsts[-1]) == 1:
            raise InputError(f"{self.path}, line {self.rows[-1].line} is a total. Remove it.")

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, name: str) -> bool:
        return _fold_name(name) in self._places

    def find(self, name: str, setting: str = "the model") -> int:
        """The place of a column. Letter case counts only where two names differ in it alone."""
        places = self._places.get(_fold_name(name), [])
        places = [place for place in places if self.names[place] == name] or places
        if not places:
            raise InputError(
                f"{self.path} has no column {name!r}, which {setting} needs. Its header has "
                f"{abridge(filter(None, self.names), 40):.1000}."
            )
        if len(places) > 1:
            raise InputError(
                f"{self.path} has {len(places)} columns called {name!r}. Rename one, or leave them "
                "out with data.ignore."
            )
        return places[0]

    def cells(self, name: str) -> list[str]:
        place = self.find(name)
        return [row.cell(place) for row in self.rows]

    def is_gap(self, cell: str, among_numbers: bool = False) -> bool:
        word = cell.lower()
        if word in GAPS or (among_numbers and word in GAPS_AMONG_NUMBERS):
            return True
        return bool(self.missing) and fold_cell(cell) in self.missing

    def locate(self, name: str, cell: str) -> str:
        line = self.rows[self.cells(name).index(cell)].line
        return f"{self.path}, line {line} has {cell!r:.60} in the column {name!r}"

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        """With NaN for a gap. The `remedy` is another way out, for a cell that is no number."""
        cells = self.cells(name)
        filled = [cell for cell in dict.fromkeys(cells) if not self.is_gap(cell, True)]
        mark = find_mark(filled) or self._settle_mark(name, filled)
        values = {cell: parse_number(cell, mark) for cell in filled}
        for cell, value in values.items():
            if value is None or not np.isfinite(value):
                raise InputError(
                    f"{self.locate(name, cell)}, which is no number like the others. Correct it, "
                    f"or list it in data.missing if it marks a gap.{remedy}"
                )
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)

    def _settle_mark(self, name: str, cells: list[str]) -> Mark:
        """Where the column does not tell whether 1,250 or 1.250 is over a thousand."""
        marked = [cell for cell in cells if re.fullmatch(r"[-+−]?\d+[.,]\d{3}", cell)]
        is_typed = self.path.suffix.lower() not in TEXT  # its true numbers come with a point
        if not marked or (is_typed and "." in marked[0]):
            return "point"
        if mark := self.decimal or (None if is_typed else self._usual_mark):
            return mark
        if "," in marked[0] or any(re.fullmatch(r"-?\d{3}", cell) for cell in cells):
            raise InputError(
                f"{self.locate(name, marked[0])}, which may be over a thousand or not. Set "
                "data.decimal to point or comma, or save numbers with no mark between thousands."
            )
        return "point"

    @cached_property
    def _usual_mark(self) -> Mark | None:
        return find_mark(chain.from_iterable(row.cells for row in self.rows))

    def encode(self, columns: Columns) -> tuple[np.ndarray, list[str]]:
        """N x features, and a note on each column that has other categories than it should."""
        width = len(list_features(columns))
        if len(self) * width > MAX_VALUES:
            raise InputError(
                f"{self.path} would be {len(self):,} rows of {width:,} features, and the limit is "
                f"{MAX_VALUES:,} values. Leave out columns of many categories with data.ignore."
            )
        parts, notes = [], []
        for name, categories in columns:
            if not categories:
                numbers = self.numbers(name)[:, None]
                parts.append(narrow_numbers(numbers, f"{self.path}: the column {name!r}"))
                continue
            cells = self.cells(name)
            known = {fold_cell(category): code for code, category in enumerate(categories)}
            codes = {
                cell: known.get(fold_cell(cell), known.get("", -1) if self.is_gap(cell) else -1)
                for cell in dict.fromkeys(cells)
            }
            if new := [cell for cell, code in codes.items() if code < 0 and not self.is_gap(cell)]:
                notes.append(
                    f"{name} has new categories, which count as an average one: {abridge(new):.200}"
                )
            table = np.eye(len(categories) + 1, len(categories), dtype=np.float32)
            table[-1] = np.nan
            parts.append(table[[codes[cell] for cell in cells]])
        return np.hstack(parts), notes


def _fold_name(name: str) -> str:
    return fold_case(" ".join(name.split()))


def _choose_rows(path: Path, wanted: Sequence[str], number: int | None) -> list[Row]:
    """From the header on, of the one sheet that has it. Titles may stand above."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give a CSV, Parquet or spreadsheet file.")
    is_parquet = path.suffix.lower() in PARQUET
    sheets = [_read_parquet(path)] if is_parquet else read_sheets(File.on_disk(path))
    if number and len(sheets) > 1:
        if number > len(sheets):
            raise InputError(f"{path} has only {len(sheets)} sheets. Lower data.sheet.")
        sheets = [sheets[number - 1]]
    names = set(map(_fold_name, wanted))

    def rate(row: Row) -> tuple[int, bool]:
        return len(names.intersection(map(_fold_name, row.cells))), sum(map(bool, row.cells)) > 1

    headers = {n: max(rows[:TITLE_ROWS], key=rate) for n, rows in enumerate(sheets) if rows}
    if not headers:
        raise InputError(f"{path} is empty. Check the file.")
    best = max(map(rate, headers.values()))
    first, *others = (n for n, header in headers.items() if rate(header) == best)
    if others and best[0]:
        raise InputError(
            f"The sheets {abridge(n + 1 for n in (first, *others))} of {path} all have such "
            "columns. Give the number of one as data.sheet, or save it as a file of its own."
        )
    return sheets[first][sheets[first].index(headers[first]) :]


def _read_parquet(path: Path) -> list[Row]:
    import pyarrow.parquet  # an extra

    with suppress(pyarrow.ArrowException, OSError), pyarrow.parquet.ParquetFile(path) as file:
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} cells. Save a part of it.")
        table = file.read()
        columns = (
            ["" if cell is None else str(cell).strip() for cell in column.to_pylist()]
            for column in table.columns
        )
        rows = map(list, zip(*columns, strict=True))
        return [
            Row(*numbered)
            for numbered in enumerate([table.column_names, *rows])
            if any(numbered[1])
        ]
    raise InputError(f"{path} is damaged, or is no Parquet file. Save it again.")
