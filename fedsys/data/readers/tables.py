"""The cells of a table, however a spreadsheet or a script has saved it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fedsys.data.readers.listing import File
from fedsys.errors import InputError

WORKBOOKS = {".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"}
UNREAD = {".numbers", ".parquet"}
SUFFIXES = {".csv", ".jsonl", ".tsv", ".txt"} | WORKBOOKS | UNREAD
MAX_BYTES = 256 << 20
SEPARATORS = "\t;,|"
# Western languages begin no word with two accents, and the second form is UTF-8 among other text.
NOT_WESTERN = re.compile(rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2}|[\xc2\xc3][\x80-\xbf]")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read_sheets(file: File) -> list[list[Row]]:
    """The rows of each sheet that are not empty. A text file has one sheet."""
    try:
        with file.open() as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MB")
        if file.suffix in UNREAD:
            raise ValueError("its format is not read")
        if file.suffix in WORKBOOKS:
            return [_clean_rows(enumerate(sheet, 1)) for sheet in _parse_workbook(data)]
        text = _decode_text(data)
        return [
            _clean_rows(
                _parse_json_lines(text) if file.suffix == ".jsonl" else _parse_separated(text)
            )
        ]
    except Exception as error:  # the parsers and zipfile raise errors of many kinds
        raise InputError(
            f"{file.location} cannot be read as a table: {error!s:.200}. Save it as UTF-8 CSV, "
            "or leave it out with data.ignore."
        ) from None


def _clean_rows(lines: Iterable[tuple[int, Iterable[Any]]]) -> list[Row]:
    rows = (
        Row(line, ["" if cell is None else str(cell).replace("\0", "").strip() for cell in cells])
        for line, cells in lines
    )
    return [row for row in rows if any(row.cells)]


def _decode_text(data: bytes) -> str:
    from bs4 import UnicodeDammit  # only data that has a table pays for the import

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    is_unicode = (decoded.original_encoding or "utf").startswith("utf")
    if not is_unicode and (decoded.original_encoding != "cp1252" or NOT_WESTERN.search(data)):
        raise ValueError("it is neither Unicode nor Windows-1252")
    return decoded.unicode_markup or ""


def _parse_separated(text: str) -> Iterator[tuple[int, list[str]]]:
    """The separator is the one that most of the first lines have, or else a space."""
    lines = text[:100_000].splitlines()[:100]
    counts = {mark: sum(mark in line for line in lines) for mark in SEPARATORS}
    separator = max(counts, key=counts.__getitem__)
    if not counts[separator] and all(" " in line for line in lines if line):
        separator = " "
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    first_line = 1
    for cells in reader:
        yield first_line, cells
        first_line = reader.line_num + 1


def _parse_json_lines(text: str) -> Iterator[tuple[int, list[Any]]]:
    """JSON Lines, whose keys are the header."""
    records = {n: json.loads(line) for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    yield 0, names
    yield from ((line, [record.get(name) for name in names]) for line, record in records.items())


def _parse_workbook(data: bytes) -> Iterator[list[list[Any]]]:
    from python_calamine import CalamineWorkbook  # as in _decode_text

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in workbook.sheet_names:
        yield workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
