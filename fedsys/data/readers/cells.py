"""What the text in a table's cells means: a number, a category, or a gap."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from fedsys.data.names import fold_class, normalise_number

Mark = Literal["point", "comma"]
GAPS = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"}
GAPS |= {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
GAPS_AMONG_NUMBERS = {"none", "missing", "unknown"}
"""Among words, each of these may be a category."""
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MARKS: dict[Mark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark, and the one between thousands."""
NUMBERS: dict[Mark, re.Pattern[str]] = {
    mark: re.compile(
        rf"[-+−]?(?=[{own}]?\d)(\d*|[1-9]\d{{0,2}}([{other}'’ \xa0\u202f]\d{{3}})+)([{own}]\d*)?"
        r"([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, (own, other) in MARKS.items()
}
PLAIN = {
    "point": str.maketrans("−", "-", ",'’ \xa0\u202f"),
    "comma": str.maketrans("−,", "-.", ".'’ \xa0\u202f"),
}
DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?|\d\d?:\d\d(:\d\d.*)?")
WITH_UNIT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|[-+]?[\d.,]+ ?[^\d.,+-]{1,12}")
PADDED = re.compile(r"0\d+")


def fold_cell(cell: str) -> str:
    """What the spellings of one category have in common: Oslo and OSLO, or 007, 7 and 7.0."""
    return fold_class(normalise_number(" ".join(cell.split())))


def parse_number(cell: str, mark: Mark) -> float | None:
    """With this decimal mark, and the other between thousands. None if it is no number."""
    if NUMBERS[mark].fullmatch(cell):
        return float(cell.translate(PLAIN[mark]))
    word = cell.lower()
    return math.inf if word.lstrip("+-") in ("inf", "infinity") else TRUTHS.get(word)


def is_numeric(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in NUMBERS)


def find_mark(cells: Iterable[str]) -> Mark | None:
    """That of the first cell which is a number with only one of the two, as 0,5 is."""
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark, pattern in NUMBERS.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                return fitting[0]
    return None


def name_categories(cells: Iterable[str]) -> tuple[str, ...]:
    """One spelling of each, in an order that does not depend on the rows'."""
    spellings = sorted({normalise_number(cell) for cell in cells}, reverse=True)
    names = {fold_cell(name): name for name in spellings}
    return tuple(names[key] for key in sorted(names, key=lambda k: (k.isdecimal() and len(k), k)))
