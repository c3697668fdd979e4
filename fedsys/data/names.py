"""What the names of folders, splits and classes mean."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

SIDES = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id(ation)?)?"}
SIDES["validation"] += "|dev|eval(uation)?|holdout"
TRAILER = "(val|set|data|dataset|split|image|img)?s?"
ALARMING = (
    "(wild)?fires?|flames?|smoke|burning|alarms?|alerts?|anomal(y|ies|ous)|abnormal|defect(s|ive)?"
    "|faults?|faulty|damaged?|danger|intruders?|malignant|pos(itives?)?|true|yes"
)
QUIET = "normal|neutral|background|calm|quiet|clear|safe|ok|good|healthy|benign|neg(atives?)?|false"
NEGATION = "no|non|not|without"


def fold_case(name: str) -> str:
    """What names have in common that differ only in case, or in how their accents are stored."""
    return normalize("NFC", name).casefold()


def fold_class(name: str) -> str:
    """As `fold_case`, and the folders 7 and 00007 are one class."""
    return (name.lstrip("0") or "0") if is_number(name) else fold_case(name)


def is_number(name: str) -> bool:
    return name.isascii() and name.isdecimal()


def normalise_number(text: str) -> str:
    """A whole number that a spreadsheet has saved as 7.0 or 7.00E+00 is 7. All else stays."""
    if re.fullmatch(r"-?\d{1,20}(\.\d{1,20}([eE][-+]?\d\d?)?|[eE][-+]\d\d?)", text):
        number = Decimal(text)
        return str(int(number)) if number == int(number) else text
    return normalize("NFKC", text) if text.isdecimal() else text


def sort_names(names: Iterable[str]) -> list[str]:
    """Numbers by their value if all the names are numbers, and else by the alphabet."""
    names = list(names)
    if all(map(is_number, names)):
        return sorted(names, key=lambda name: (len(fold_class(name)), fold_class(name)))
    return sorted(names, key=fold_case)


def split_words(name: str) -> list[str]:
    """The words of "seg_train", "TrainSet" or "val2017", in lower case."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(maxsize=1024)  # it is asked of every row of a table
def find_side(name: str) -> str:
    """The split that a name speaks of: train, test, validation, or "" for none."""
    for side, pattern in SIDES.items():
        if any(re.fullmatch(f"({pattern}){TRAILER}", word) for word in split_words(name)):
            return side
    return ""


def is_holdout(name: str) -> bool:
    """Whether it names a validation set in words that may mean "never train on this"."""
    return find_side(name) == "validation" and bool(re.search("holdout|eval", fold_case(name)))


def abridge(names: Iterable[object], limit: int = 5) -> str:
    """The first few of them, for a message."""
    names = list(names)
    shown = ", ".join(map(str, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def find_alarm(classes: Sequence[str]) -> int | None:
    """The alarm's position, or None if the classes are not two, or their names do not tell."""
    if len(classes) != 2:
        return None
    if sorted(classes) == ["0", "1"]:
        return classes.index("1")
    first, second = map(_rate_name, classes)
    return None if first == second else int(second > first)


def _rate_name(name: str) -> int:
    """1 for a name such as fire or not_ok, -1 for no_fire or normal, and 0 for any other.

    A negation alone tells nothing: the alarm of a building site is no_helmet.
    """
    negated = any(re.fullmatch(NEGATION, word) for word in split_words(name))
    leanings = set()
    for word in split_words(name):
        for pattern, leaning in ((ALARMING, 1), (QUIET, -1)):
            if found := re.fullmatch(f"({NEGATION})?(?:{pattern})", word):
                leanings.add(-leaning if negated or found[1] else leaning)
    return sum(leanings)
