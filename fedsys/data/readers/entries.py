"""What the tables say of each sample: its label, its split and its owner."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from unicodedata import normalize

from fedsys.data.names import abridge, find_side, fold_case, fold_class, is_number, normalise_number
from fedsys.data.readers.base import AUTO, OWNER_COLUMNS, Request
from fedsys.data.readers.index import LABEL_COLUMN, Finder, Table, fold_column
from fedsys.data.readers.listing import File
from fedsys.data.readers.tables import Row
from fedsys.errors import InputError

MISSING = re.compile(r"|[-?]|NA|(?i:n/a|nan|null|-?inf(inity)?|#n/a|#[a-z/0]+[!?])")
SPLIT_FLAG = re.compile("is(train|val|test)")
FLAGGED = {"train": ("test", "train"), "val": ("train", "validation"), "test": ("train", "test")}
"""The splits that 0 and 1 stand for, in a column such as is_valid."""
FLAGS = {"0": False, "1": True, "false": False, "true": True}
Listed = list[tuple[Row, File]]
Classes = Mapping[str, str]
"""The key of each file's class, by the file's name, where a folder gives one."""


class Entry(NamedTuple):
    """What a table has no column for is empty."""

    label: str
    split: str
    """As the table words it."""
    owner: str
    table: Table
    row: Row


def find_owner_column(table: Table, request: Request) -> int | None:
    wanted = OWNER_COLUMNS if request.owner == AUTO else filter(None, [request.owner])
    return next((table.find_column(n) for n in map(fold_column, wanted) if n in table.names), None)


def read_entries(
    tables: list[Table], finder: Finder, classes: Classes, request: Request
) -> dict[str, Entry]:
    """By each file's name."""
    entries: dict[str, Entry] = {}
    unclear = []
    for table in tables:
        rows = list(finder.match_rows(table))
        listed = [(row, file) for row, file in rows if file]
        split, owner = _find_split_column(table), find_owner_column(table, request)
        others = [
            column
            for column, name in enumerate(table.names)
            if name and column not in (table.column, split, owner) and not SPLIT_FLAG.match(name)
        ]
        labels = _find_label_columns(table, others, listed, classes, request)
        if not labels and not request.layout and not request.columns:
            unclear += [(table, listed, n) for n in _find_unexplained(others, listed, classes)[:1]]
        if labels and not request.columns and _numbers_classes(labels[0], listed, classes, request):
            labels = []
        if not labels and len(listed) == len(finder.samples):  # all of them are not one split
            table = table._replace(side="")
        if not (labels or table.side or table.is_index or split is not None or owner is not None):
            continue
        _refuse_stray_cells(table)
        request.remarks.notes.append(_describe_table(table, labels, split))
        request.remarks.skipped += _name_absent(table, rows, request)
        for file, entry in _read_rows(table, listed, labels, split, request):
            entries[file.name] = _merge(entries.setdefault(file.name, entry), entry, file)

    unmatched = request.columns and "columns" not in request.remarks.heeded
    if tables and unmatched and not request.layout:
        raise InputError(
            f"data.columns: no table has {abridge(request.columns or ())}, with the files first. "
            f"{tables[0].file.location} has {abridge(tables[0].header, 12)}."
        )
    _refuse_odd_labels({entry.label: entry for entry in reversed(entries.values())}, request)
    named = {fold_class(entry.label) for entry in entries.values() if entry.label}
    folders_are_classes = set(map(fold_class, request.classes)) & set(classes.values()) or (
        named and named <= set(classes.values())
    )
    for table, listed, column in unclear:
        unlabelled = (f for _, f in listed if f.name not in entries or not entries[f.name].label)
        if table.side != "test" and not folders_are_classes and any(unlabelled):
            raise _explain_unclear(table, column)
    return entries


def read_unlabelled(tables: list[Table], finder: Finder, request: Request) -> dict[str, Entry]:
    """The splits and the owners alone, for files whose targets are no classes."""
    entries: dict[str, Entry] = {}
    for table in tables:
        _refuse_stray_cells(table)
        rows = list(finder.match_rows(table))
        listed = [(row, file) for row, file in rows if file]
        request.remarks.skipped += _name_absent(table, rows, request)
        if len(listed) == len(finder.samples):  # all of them are not one split
            table = table._replace(side="")
        for file, entry in _read_rows(table, listed, [], _find_split_column(table), request):
            entries[file.name] = _merge(entries.setdefault(file.name, entry), entry, file)
    return entries


def _name_absent(table: Table, rows: list[tuple[Row, File | None]], request: Request) -> list[str]:
    return [
        f"{table.locate(row)}: there is no file {row.cell(table.column)!r:.80}."
        for row, file in rows
        if not file and not request.ignores(row.cell(table.column))
    ]


def _find_split_column(table: Table) -> int | None:
    """The one that is called split, or in which most cells are names of splits, or is_train."""
    if "split" in table.names:
        return table.find_column("split")
    for column, name in enumerate(table.names):
        cells = {row.cell(column) for row in table.rows}
        if column != table.column and not LABEL_COLUMN.fullmatch(name) and len(cells) < 10:
            splits = {cell for cell in cells if find_side(cell)}
            if 2 * len(splits) > len(cells) and "train" in map(find_side, splits):
                return column
            if name == "partition" and cells <= {"0", "1", "2"}:  # to be refused, and not dropped
                return column
    flags = {found[1]: n for n, name in enumerate(table.names) if (found := SPLIT_FLAG.match(name))}
    return flags.get("test", flags.get("train", flags.get("val")))


def _find_label_columns(
    table: Table, others: list[int], listed: Listed, classes: Classes, request: Request
) -> list[int]:
    """One column of labels, or one of 0 and 1 for each class, or none."""
    names = table.names
    if request.layout:  # which says that the folders are the classes
        return []
    if request.columns:
        first, *wanted = map(fold_column, request.columns)
        if first != names[table.column] or not set(wanted) <= set(names):
            return []
        request.heed("columns")
        return [table.find_column(name) for name in wanted]
    usual = [n for n in others if names[n] in ("label", "labels")]
    usual = usual or [n for n in others if LABEL_COLUMN.fullmatch(names[n])]
    flags = [n for n in others if _is_flag(n, listed)]
    rest = (n for n in others if n not in flags and _may_be_labels(n, listed))
    if len(flags) > 1 and all(names[n] == "y" for n in usual) and not list(rest):
        return flags
    if len(usual) > 1:
        raise _explain_unclear(table, usual[0])
    # For files that lie flat, a column of any name holds labels if it speaks of class folders.
    speaking = _find_folder_columns(others, listed, classes)
    flat = not any(file.name in classes for _, file in listed)
    return usual or (speaking if flat and len(speaking) == 1 else [])


def _find_folder_columns(columns: list[int], listed: Listed, classes: Classes) -> list[int]:
    folders = {name for name in classes.values() if not is_number(name)}
    return [
        n for n in columns if listed and all(fold_case(r.cell(n)) in folders for r, _ in listed)
    ]


def _mirrors_folders(column: int, listed: Listed, classes: Classes) -> bool:
    """Whether it has one value for each class folder, and no two folders share one."""
    pairs = {(row.cell(column), classes.get(file.name)) for row, file in listed}
    cells, folders = ({pair[part] for pair in pairs} for part in (0, 1))
    return None not in folders and len(cells) == len(folders) == len(pairs)


def _numbers_classes(column: int, listed: Listed, classes: Classes, request: Request) -> bool:
    """Whether the folders are `data.classes`, and the column only has codes for them."""
    wanted = set(map(fold_class, request.classes))
    return (
        all(classes.get(file.name) in wanted for _, file in listed)
        and not any(fold_class(normalise_number(row.cell(column))) in wanted for row, _ in listed)
        and _mirrors_folders(column, listed, classes)
    )


def _find_unexplained(columns: list[int], listed: Listed, classes: Classes) -> list[int]:
    """Those that may hold other labels than the folders give."""
    explained = {n for n in columns if _mirrors_folders(n, listed, classes)}
    speaking = _find_folder_columns(columns, listed, classes)
    if explained.intersection(speaking):  # the others are then noisy copies of it
        explained.update(speaking)
    return [n for n in columns if n not in explained and _may_be_labels(n, listed)]


def _is_flag(column: int, listed: Listed) -> bool:
    flags = sum(normalise_number(row.cell(column)).lower() in FLAGS for row, _ in listed)
    return 2 * flags > len(listed)


def _may_be_labels(column: int, listed: Listed) -> bool:
    return 1 < len({row.cell(column) for row, _ in listed}) < len(listed)


def _explain_unclear(table: Table, column: int) -> InputError:
    # Columns match without their punctuation, which would need quotes in a command.
    files, labels = (re.sub(r"[^\w-]", "", table.header[n]) for n in (table.column, column))
    return InputError(
        f"{table.file.location} lists the samples, in the columns {abridge(table.header, 12)}. Say "
        f"which holds the labels, as in data.columns=[{files},{labels}], or leave the table out "
        "with data.ignore. To take the folders as the classes, set data.layout."
    )


def _refuse_stray_cells(table: Table) -> None:
    width = max(column for column, name in enumerate(table.header) if name or not column) + 1
    for row in table.rows:
        if stray := list(filter(None, row.cells[max(width, table.column + 1) :])):
            raise InputError(
                f"{table.locate(row)}: {stray[0]!r:.80} is in no column. Remove it, or put quotes "
                "around a cell that holds the separator."
            )


def _describe_table(table: Table, labels: list[int], split: int | None) -> str:
    said = [f"the labels, in {abridge(table.header[n] for n in labels)}"] * bool(labels)
    said += ["the splits"] if split is not None else [f"the {table.side} set"] * bool(table.side)
    return f"{table.file.path.name} gives {' and '.join(said) or 'the files'}."


def _read_rows(
    table: Table, listed: Listed, labels: list[int], split: int | None, request: Request
) -> Iterator[tuple[File, Entry]]:
    def read_cell(row: Row, column: int, optional: bool = False) -> str:
        cell = row.cell(column)
        # A spreadsheet's no-break space, or a doubled one, makes no other class or owner.
        text = normalise_number(" ".join(normalize("NFC", cell).split()))
        is_missing = MISSING.fullmatch(text) and text not in request.classes
        if (is_missing and not optional) or re.search(r"[\0-\x08\n-\x1f]", cell):
            raise InputError(
                f"{table.locate(row)}: {cell!r:.80} is no {table.header[column]}. Correct it, or "
                "remove the row."
            )
        return "" if is_missing else text

    owner = find_owner_column(table, request)
    flag = split is not None and SPLIT_FLAG.match(table.names[split])
    for row, file in listed:
        word = table.side if split is None else normalize("NFKC", read_cell(row, split))
        if flag and word.lower() in FLAGS:
            word = FLAGGED[flag[1]][FLAGS[word.lower()]]
        if word and not find_side(word) and not request.ignores(word):
            remedy = "Correct it, or leave its rows out with data.ignore."
            if is_number(word):
                remedy = "Write those words in place of the numbers, whose meaning varies."
            raise InputError(
                f"{table.locate(row)}: the split {word!r:.80} is not train, validation or test. "
                + remedy
            )
        withheld = find_side(word) == "test"  # as a competition's labels are
        cells = [read_cell(row, column, withheld) for column in labels]
        if len(labels) > 1 and any(cells):
            marks = [FLAGS.get(cell.lower()) for cell in cells]
            cells = [table.header[n] for n, mark in zip(labels, marks, strict=True) if mark]
            if len(cells) != 1 or None in marks:
                raise InputError(
                    f"{table.locate(row)} marks {abridge(cells) or 'no class'}, and should have "
                    "a 1 for one class and a 0 for each other. Correct it, or name a column of "
                    "labels in data.columns."
                )
        whose = "" if owner is None else read_cell(row, owner)
        yield file, Entry("".join(cells), word, whose, table, row)


def _merge(first: Entry, other: Entry, file: File) -> Entry:
    """One table may give a file's label, and another its split."""
    keys: dict[str, Callable[[str], str]] = {
        "label": fold_class,
        "split": find_side,
        "owner": fold_case,
    }
    for field, key in keys.items():
        old, new = getattr(first, field), getattr(other, field)
        if old and new and key(old) != key(new):
            raise InputError(
                f"{other.table.locate(other.row)} gives {file.name} the {field} {new!r:.80}, and "
                f"{first.table.locate(first.row)} gives it {old!r:.80}. Keep one of the rows, or "
                "leave a table out with data.ignore."
            )
    kept = first if first.label else other
    return kept._replace(split=first.split or other.split, owner=first.owner or other.owner)


def _refuse_odd_labels(firsts: Mapping[str, Entry], request: Request) -> None:
    for label, entry in firsts.items():
        if label in request.classes or request.ignores(label):
            continue
        parts = re.split("[,; ]+", label)
        if re.fullmatch(r"-?\d*[.,]\d+", label):
            cause = "is a measurement, and no class. If it is one, name it in data.classes"
        elif re.search(r"\||^\[.*,", label) or (len(parts) > 1 and firsts.keys() >= set(parts)):
            cause = "is several, and a sample has one class. If it is one, name it in data.classes"
        elif label == "-1" and "0" in firsts:
            cause = "marks a sample as unlabelled. Leave those out with data.ignore=[-1]"
        elif len(label) == 1 and label.swapcase() != label and label.swapcase() in firsts:
            cause = f"and {label.swapcase()} would be one class. Give them longer names"
        else:
            continue
        raise InputError(f"{entry.table.locate(entry.row)}: the label {label} {cause}.")
