"""Which of two classes is the alarm, as far as their names tell."""

import re
from collections.abc import Sequence

from fedsys.data.names import split_words

ALARMING = (
    "(wild)?fires?|flames?|smoke|burning|alarms?|alerts?|anomal(y|ies|ous)|abnormal|defect(s|ive)?"
    "|faults?|faulty|damaged?|danger|intruders?|malignant|pos(itives?)?|true|yes"
)
QUIET = "normal|neutral|background|calm|quiet|clear|safe|ok|good|healthy|benign|neg(atives?)?|false"
NEGATION = "no|non|not|without"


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
