"""`data.name=table`: which of a table's columns are features, targets and owners."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, field_validator, model_validator

from fedsys.data.dataset import Data, Dataset, Name, Unsplit
from fedsys.data.images import Images, Targets
from fedsys.data.names import (
    abridge,
    find_side,
    fold_case,
    is_number,
)
from fedsys.data.readers.axes import MAX_FEATURES, narrow_numbers
from fedsys.data.readers.base import AUTO, OWNER_COLUMNS, Request, Splits
from fedsys.data.readers.cells import (
    Mark,
    fold_cell,
    is_numeric,
    name_categories,
)
from fedsys.data.readers.kinds import holds_numbers, is_identifier, is_tick, tells_apart
from fedsys.data.readers.labels import FEW_CLASSES, check_targets, number_labels
from fedsys.data.readers.sheet import UNNAMED, Column, Columns, Sheet, list_features
from fedsys.errors import InputError

Names = Annotated[tuple[Name, ...], Field(min_length=1)]
MAX_CATEGORIES = 1000
MAX_TARGET = 1e15
"""A squared error has to fit a float32."""
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "fold", "usage")
LISTS = ("target", "features", "categorical", "numeric", "missing")


class Table(Data):
    """A row for each sample, in a CSV, Parquet or spreadsheet file."""

    name: Literal["table"] = "table"
    target: Names | None = None
    """The column to predict, or a list of them for several labels or numbers."""
    features: Names | None = None
    """The columns to learn from, as in `[age,city=Oslo,city=Rome]`. By default all the others."""
    categorical: Names | None = None
    """Columns whose values are categories, although they are numbers or are many."""
    numeric: Names | None = None
    """Columns whose values are amounts, although they look like codes or count the rows."""
    missing: Names | None = None
    """What else marks a gap, as in `[-999,n.d.]`."""
    decimal: Mark | None = None
    """The decimal mark, where numbers such as 1,250 do not tell."""
    sheet: PositiveInt | None = None
    """The number of a workbook's sheet, from 1. By default the one that has the target."""
    test_path: Path | None = None
    """A table with the test set. By default a column `split` tells, or a fifth is held out."""

    @field_validator(*LISTS, mode="before")
    @classmethod
    def _wrap_lone_column(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int | float) else names

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.columns:
            raise InputError("data.columns is for a table of pictures. Set data.features.")
        if self.test_path and (self.test_owners or not self.path):
            raise InputError("data.test_path needs data.path, and no data.test_owners.")
        if both := set(self.categorical or ()) & set(self.numeric or ()):
            raise InputError(f"{min(both)!r} is in data.categorical and data.numeric. Remove one.")
        return self

    def open(self, path: Path, wanted: tuple[str, ...]) -> Sheet:
        return Sheet(path, wanted, self.missing, self.decimal, self.sheet)

    def load(self, seed: int, unsplit: Unsplit = "split", targets: Targets = "classes") -> Dataset:
        """The rows' numbers are split first, so that only training rows give the categories."""
        request = self._make_request(targets)
        path, notes = request.require_path(), request.remarks.notes
        if path.suffix.lower() == ".npz":
            for key in (*LISTS, "decimal", "sheet", "test_path"):
                if getattr(self, key):
                    raise InputError(f"Nothing reads data.{key} in an .npz. Remove it.")
            return super().load(seed, unsplit, targets)
        sheets = [self._open_labelled(own, request) for own in (path, self.test_path) if own]
        owner, split = self._find_owner(sheets[0]), self._find_split(sheets[0])
        taken = [*(self.target or ()), *filter(None, (owner, split))]
        chosen = self._choose_columns(sheets[0], taken, request)
        rows = self._number_rows(sheets, owner, split, request)
        dataset = self._split(rows, request, seed, unsplit)

        # With no training rows, this is a server that only scores.
        trained = (dataset.train or dataset.test).pixels[:, 0]
        columns = tuple(self._fill_categories(sheets, chosen, trained))
        if not 0 < len(list_features(columns)) <= MAX_FEATURES:
            raise InputError(
                f"{path} gives {len(list_features(columns)):,} features, and a network takes 1 to "
                f"{MAX_FEATURES:,}. Check data.features and data.ignore."
            )
        encoded = [sheet.encode(columns) for sheet in sheets]
        values = np.vstack([own for own, _ in encoded])
        notes += [*_describe_columns(columns), *(note for _, own in encoded for note in own)]
        train, validation, test = (p.replace(pixels=values[p.pixels[:, 0]]) for p in dataset[:3])
        return dataset._replace(train=train, validation=validation, test=test, columns=columns)

    def _open_labelled(self, path: Path, request: Request) -> Sheet:
        """Without the rows that have no target."""
        sheet = self.open(path, self.target or ())
        if not self.target:
            names = abridge(filter(None, sheet.names), 40)
            raise InputError(f"Set data.target to the column to predict. {path} has {names:.1000}.")
        places = [sheet.find(name, "data.target") for name in self.target]
        are_numbers = request.targets != "classes"

        has_signs = any(row.cells[places[0]] == "+" for row in sheet.rows)
        classes = {*request.classes, *["-"] * has_signs}

        def is_given(cell: str) -> bool:
            return cell in classes or not sheet.is_gap(cell, are_numbers)

        kept = [row for row in sheet.rows if all(is_given(row.cells[place]) for place in places)]
        if not kept:
            raise InputError(f"No row of {path} has a value in {abridge(self.target)}.")
        if lacking := sorted({row.line for row in sheet.rows} - {row.line for row in kept}):
            request.remarks.notes.append(
                f"{len(lacking):,} row(s) of {path.name} have no target, and are left out: "
                f"line {abridge(lacking)}."
            )
        sheet.rows = kept
        return sheet

    def _find_owner(self, sheet: Sheet) -> str | None:
        if self.owner == AUTO and not sheet.has(AUTO):
            return next(filter(sheet.has, OWNER_COLUMNS), None)
        if not self.owner or (self.features and not sheet.has(self.owner)):
            return None  # rows that a model is scored on need none
        if sheet.find(self.owner, "data.owner") in map(sheet.find, self.target or ()):
            raise InputError(f"{self.owner!r} is data.owner and data.target. Change one.")
        return self.owner

    def _find_split(self, sheet: Sheet) -> str | None:
        features = (feature.partition("=")[0] for feature in self.features or ())
        named = *(self.target or ()), *(self.categorical or ()), *features, self.owner or ""
        taken = set(map(fold_case, named))
        for name in filter(sheet.has, SPLIT_COLUMNS):
            if name not in taken and not self._ignores(name):
                cells = set(sheet.cells(name))
                if strays := [cell for cell in sorted(cells) if not find_side(cell)]:
                    if len(strays) == len(cells):
                        continue
                    raise InputError(
                        f"{sheet.locate(name, strays[0])}, which names no split. Correct it, or "
                        "leave the column out with data.ignore."
                    )
                return name
        return None

    def _ignores(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.ignore or ())

    # The targets, the owners and the split.

    def _number_rows(
        self, sheets: list[Sheet], owner: str | None, split: str | None, request: Request
    ) -> Splits:
        """Each sample is as yet its row's number, counted through all the sheets."""
        read = self._read_classes if request.targets == "classes" else self._read_numbers
        labels, classes = read(sheets, request)
        parts: list[Images] = []
        for sheet, own in zip(sheets, labels, strict=True):
            numbers = sum(map(len, parts)) + np.arange(len(sheet))[:, None]
            owners = _read_owners(sheet, owner) if owner and sheet.has(owner) else None
            parts.append(Images(numbers, own, owners=owners))
        train, test = parts[0], parts[1] if parts[1:] else parts[0][:0]
        if split:
            sides = np.array([find_side(cell) for cell in sheets[0].cells(split)])
            held = sides == ("test" if test or "test" in sides else "validation")
            if test and held.any():
                raise InputError(f"The column {split!r} names a test set, as data.test_path does.")
            if 0 < held.sum() < len(held):
                request.remarks.notes.append(
                    f"The column {split} names the test set. All other rows are for training."
                )
                train, test = train[~held], train[held]
        return Splits(train, test, classes)

    def _read_classes(
        self, sheets: list[Sheet], request: Request
    ) -> tuple[list[np.ndarray], tuple[str, ...]]:
        name, *others = self.target or ()
        if others:
            raise InputError("With several in data.target, set task.name=multilabel or regression.")
        cells = [sheet.cells(name) for sheet in sheets]
        found = name_categories(cell for own in cells for cell in set(own))
        numbers = [value for value in found if is_numeric(value) and not value.isalpha()]
        are_whole = all(is_number(value.removeprefix("-")) for value in numbers)
        if not request.classes and (len(numbers) > FEW_CLASSES or not are_whole):
            raise InputError(
                f"The target {name!r} has {len(numbers):,} different numbers, such as "
                f"{abridge(numbers, 3)}. Set task.name=regression, or if they are classes, list "
                "them in data.classes."
            )
        if not request.classes and len(found) > max(FEW_CLASSES, sum(map(len, cells)) / 2):
            raise InputError(
                f"The target {name!r} has {len(found):,} different values, such as "
                f"{abridge(found, 3):.200}. For task.name=regression, save plain numbers. If they "
                "are classes, list them in data.classes."
            )
        kind = int if all(is_number(value) and len(value) < 19 for value in found) else str
        spelt = {fold_cell(value): kind(value) for value in found}
        return number_labels(
            request, [np.array([spelt[fold_cell(c)] for c in own]) for own in cells], ()
        )

    def _read_numbers(
        self, sheets: list[Sheet], request: Request
    ) -> tuple[list[np.ndarray], tuple[str, ...]]:
        names = self.target or ()
        if request.targets == "masks":
            raise InputError("A table has no masks. Choose another task.name.")
        remedy = " To predict a class, set task.name=classification."
        where = f"{self.path}: data.target"
        stored = [np.stack([s.numbers(name, remedy) for name in names], 1) for s in sheets]
        stored = [narrow_numbers(own, where, MAX_TARGET) for own in stored]
        return check_targets(request._replace(classes=request.classes or names), stored, where)

    # The features.

    def _choose_columns(
        self, sheet: Sheet, taken: list[str], request: Request
    ) -> dict[str, list[str] | None]:
        """For each column, None if it has numbers, and else the categories that are listed."""
        categorical, numeric = (
            {sheet.find(name, f"data.{key}") for name in getattr(self, key) or ()}
            for key in ("categorical", "numeric")
        )
        places = set(map(sheet.find, taken))
        listed: dict[str, list[str]] = {}
        for feature in self.features or ():
            name, category = _split_feature(feature, sheet)
            if sheet.find(name, "data.features") in map(sheet.find, self.target or ()):
                raise InputError(f"data.features has {name!r}, which is the target.")
            listed.setdefault(name, []).extend(category)
        if self.features:
            request.heed("ignore")
        else:
            declared = categorical | numeric
            listed = {name: [] for name in self._list_unclaimed(sheet, places, declared, request)}
        chosen: dict[str, list[str] | None] = {}
        for name, categories in listed.items():
            place = sheet.find(name)
            is_declared = bool(categories) or place in categorical
            is_declared |= not self.features and place not in numeric and is_tick(sheet, name)
            has_numbers = not is_declared and (place in numeric or holds_numbers(sheet, name))
            chosen[name] = None if has_numbers else categories
        return chosen

    def _list_unclaimed(
        self, sheet: Sheet, taken: set[int], declared: set[int], request: Request
    ) -> Iterator[str]:
        for pattern in self.ignore or ():
            if not any(_matches(name, pattern) for name in sheet.names):
                sheet.find(pattern, "data.ignore")
            request.heed("ignore")
        for place, name in enumerate(sheet.names):
            if place in taken or self._ignores(name):
                continue
            cells = [row.cell(place) for row in sheet.rows]
            if not any(cells) and UNNAMED.fullmatch(name):
                continue
            is_index = UNNAMED.fullmatch(name) and (name.startswith("_") or place == 0)
            is_named_so = is_identifier(name) or fold_case(name) == "index"
            if place not in declared and (
                is_index or ((is_named_so or UNNAMED.fullmatch(name)) and tells_apart(cells))
            ):
                title = repr(name) if name else f"{place + 1}, which has no name,"
                request.remarks.notes.append(f"The column {title} names the rows, and is left out.")
            elif not name:
                raise InputError(f"Column {place + 1} of {sheet.path} has no name. Give it one.")
            else:
                yield name

    def _fill_categories(
        self, sheets: list[Sheet], chosen: dict[str, list[str] | None], trained: np.ndarray
    ) -> Iterator[Column]:
        for name, listed in chosen.items():
            if listed is None or listed:
                yield Column(name, tuple(listed or ()))
                continue
            cells = [cell for sheet in sheets for cell in sheet.cells(name)]
            found = {cells[row] for row in trained.tolist()}
            categories = name_categories(cell for cell in found if not sheets[0].is_gap(cell))
            if len(categories) > MAX_CATEGORIES:
                raise InputError(
                    f"The column {name!r} has {len(categories):,} categories, and the limit is "
                    f"{MAX_CATEGORIES:,}. Leave it out with data.ignore."
                )
            if categories:
                yield Column(name, categories + ("",) * any(map(sheets[0].is_gap, found)))


def _matches(name: str, pattern: str) -> bool:
    name, pattern = fold_case(name), fold_case(pattern)
    return name == pattern or fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def _split_feature(feature: str, sheet: Sheet) -> tuple[str, list[str]]:
    """COLUMN or COLUMN=CATEGORY, where either may have an equals sign of its own."""
    cuts = [found.start() for found in re.finditer("=", feature)]
    if not cuts or sheet.has(feature):
        return feature, []
    cut = next((cut for cut in reversed(cuts) if sheet.has(feature[:cut])), cuts[0])
    return feature[:cut], [feature[cut + 1 :]]


def _read_owners(sheet: Sheet, name: str) -> np.ndarray:
    cells = sheet.cells(name)
    if (gap := next(filter(sheet.is_gap, dict.fromkeys(cells)), None)) is not None:
        raise InputError(f"{sheet.locate(name, gap)}, and so no owner. Give it a name.")
    spelt = {fold_cell(owner): owner for owner in name_categories(set(cells))}
    return np.array([spelt[fold_cell(cell)] for cell in cells])


def _describe_columns(columns: Columns) -> Iterator[str]:
    if numeric := [name for name, categories in columns if not categories]:
        yield f"{len(numeric):,} numeric column(s): {abridge(numeric, 12)}"
    if others := [f"{name} ({len(categories)})" for name, categories in columns if categories]:
        yield f"{len(others):,} categorical column(s): {abridge(others, 12)}"
