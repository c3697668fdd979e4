"""What kind of column a table has: amounts, categories, or names for its rows."""

import re
from collections import Counter

import numpy as np

from fedsys.data.names import is_number, normalise_number, split_words
from fedsys.data.readers.cells import DATE, PADDED, WITH_UNIT, is_numeric
from fedsys.data.readers.sheet import Sheet
from fedsys.errors import InputError

MANY_CATEGORIES = 100
FEW_ROWS = 20
"""So few may be all different, or count up, by chance."""
IDENTIFIERS = ("id", "uuid", "guid")


def is_tick(sheet: Sheet, name: str) -> bool:
    """Whether it has one value or none, as a box has. Filling its gaps would leave a constant."""
    cells = set(sheet.cells(name))
    return len(cells) > 1 and sum(not sheet.is_gap(cell) for cell in cells) == 1


def is_identifier(name: str) -> bool:
    return any(word in IDENTIFIERS for word in split_words(name)[:1] + split_words(name)[-1:])


def tells_apart(cells: list[str]) -> bool:
    """Whether nearly every row has its own word or whole number."""
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", normalise_number(cell)) for cell in cells)
    return len(set(cells)) > 0.9 * len(cells) and not has_fractions


def holds_numbers(sheet: Sheet, name: str) -> bool:
    """Or else categories. Raises InputError where either reading is likely to be wrong."""
    counts = Counter(cell for cell in sheet.cells(name) if not sheet.is_gap(cell, True))
    numbers = list(filter(is_numeric, counts))
    rows = counts.total()

    def doubt(cell: str, meaning: str, remedy: str) -> InputError:
        return InputError(
            f"{sheet.locate(name, cell)}, {meaning}. {remedy}, or take its values for categories "
            "with data.categorical, or leave it out with data.ignore."
        )

    if len(numbers) == len(counts):
        as_amounts = "List the column in data.numeric"
        if padded := next(filter(PADDED.fullmatch, counts), None):
            raise doubt(padded, "which looks like a code", as_amounts)
        wholes = list(map(normalise_number, counts))
        if counts and all(is_number(whole) and len(whole) < 19 for whole in wholes):
            steps = np.diff(list(map(int, wholes)))
            if is_identifier(name):
                raise doubt(numbers[0], "which looks like a code", as_amounts)
            if len(counts) == rows > FEW_ROWS and (steps > 0).all() and (steps == 1).mean() > 0.9:
                raise doubt(numbers[0], "which counts the rows", as_amounts)
        return bool(counts) or all(map(sheet.is_gap, sheet.cells(name)))

    words = [cell for cell in counts if not is_numeric(cell)]
    digits = [cell for cell in numbers if not cell.isalpha()]  # yes and no may have a maybe
    if 2 * len(digits) > len(counts) or 2 * sum(map(counts.__getitem__, digits)) > rows:
        raise doubt(words[0], "among numbers", "Correct it, or list it in data.missing")
    for pattern, fewest, meaning in ((DATE, 1, "a date or a time"), (WITH_UNIT, 5, "with a unit")):
        found = list(filter(pattern.fullmatch, words))
        if len(found) >= max(fewest, len(words) / 2):
            raise doubt(found[0], meaning, "Save the column as plain numbers")
    if broken := next((cell for cell in words if "\n" in cell or "\r" in cell), None):
        raise doubt(broken, "over several lines", "Look for a quote that is not closed")
    if len(counts) > min(MANY_CATEGORIES, max(FEW_ROWS, rows / 2)):
        raise doubt(words[0], f"one of {len(counts):,} different texts", "Group them")
    return False
