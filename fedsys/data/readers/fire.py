"""Which classes are fire. A missed fire is the costly mistake, so no unclear name is guessed."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum, auto

from fedsys.data.names import abridge, fold_case
from fedsys.data.readers.base import Request, Splits, replaceable
from fedsys.data.readers.contents import list_contents
from fedsys.data.readers.folders import decode_splits
from fedsys.data.readers.placing import Placed, place_files

FIRE_FOLDERS = ("fire", "fire_disaster", "fire_images")
"""As the well-known data sets call them."""
# These match a name's letters, without what stands between its words.
FIRE = (
    "(wild|forest|bush|urban|house|with)?(fire|flame)s?"
    "(image|img|picture|pic|photo|frame|disaster)?s?"
)
NO_FIRE = f"no|(no|non|not|without){FIRE}"
HINTS = (
    "fire|flam|blaz|burn(?!ed|t)|smok|inferno|incend|feu(?!il)|fuego|fogo|fuoco|brand|yang[ıi]n"
    "|po[zż]ar|пож|огон|огн|火|화재|^(yes|true|pos(itive)?s?|alarms?|)$"
)


class Meaning(Enum):
    FIRE = auto()
    NO_FIRE = auto()
    OTHER = auto()
    """Such as forest or sunset, which is no fire."""
    UNCLEAR = auto()


def judge_name(name: str) -> Meaning:
    letters = "".join(filter(str.isalpha, fold_case(name)))
    if re.fullmatch(FIRE, letters):
        return Meaning.FIRE
    if re.fullmatch(NO_FIRE, letters):
        return Meaning.NO_FIRE
    misspelt = get_close_matches(letters, ["wildfire"], 1, 0.8) or (
        letters.startswith("f") and get_close_matches(letters, ["fire", "fires"], 1, 0.75)
    )
    return Meaning.UNCLEAR if misspelt or re.search(HINTS, letters) else Meaning.OTHER


@replaceable
def read_fire(request: Request) -> Splits:
    contents = list_contents(request)
    names = {name for folder in contents.folders for name in folder.split("/")}
    clear = [name for name in names if judge_name(name) in (Meaning.FIRE, Meaning.NO_FIRE)]
    placed = place_files(request, contents, [*FIRE_FOLDERS, "no_fire", *clear])
    labels = sorted({place.label for place in placed.places})
    fires = {name for name in labels if judge_name(name) is Meaning.FIRE}
    check_no_fires(set(labels) - fires, request)
    if not fires and Meaning.NO_FIRE in map(judge_name, labels):
        # What lies beside no_fire/, with no fire/, may be the fires in words of the user's own.
        _doubt([name for name in labels if judge_name(name) is Meaning.OTHER], request)
    check_folders_around(placed, fires, request)
    return decode_splits(request, placed, request.classes, lambda name: int(name in fires))


def check_no_fires(labels: Iterable[str], request: Request) -> None:
    labels = sorted(labels)
    _doubt(
        [name for name in labels if judge_name(name) in (Meaning.FIRE, Meaning.UNCLEAR)], request
    )
    request.remarks.notes.append(f"Read as no_fire: {abridge(labels, 12) or 'nothing'}.")


def check_folders_around(placed: Placed, fires: set[str], request: Request) -> None:
    """A folder above or below the class may say the opposite, as in outdoor/fire/."""
    root = request.require_path().resolve().stem
    canonical = any(fold_case(name) in FIRE_FOLDERS for name in fires)
    unclear = set()
    for folder, place in {(f.folder, p) for f, p in zip(placed.files, placed.places, strict=True)}:
        label, *below = folder[place.start :].split("/")
        if label != place.label:  # it is from a table, which wins
            continue
        above = [name for name in folder[: place.start].split("/") if name != place.owner]
        inner = {judge_name(name) for name in below if any(map(str.isalpha, name))}
        outer = {judge_name(name) for name in above if any(map(str.isalpha, name))}
        if label in fires:
            contradicted = Meaning.NO_FIRE in inner or any(map(_is_negated, below))
        elif judge_name(label) is Meaning.NO_FIRE:
            contradicted = Meaning.FIRE in inner
        else:  # what lies in fire_dataset/ beside a folder of fires is no fire
            contradicted = (
                bool(inner & {Meaning.FIRE, Meaning.UNCLEAR})
                or (Meaning.FIRE in outer and not canonical)
                or (not fires and (Meaning.UNCLEAR in outer or judge_name(root) is Meaning.FIRE))
            )
        if contradicted:
            unclear.add(f"{root}/{folder}/")
    _doubt(sorted(unclear), request)


def _is_negated(name: str) -> bool:
    return bool(
        re.match(r"(non?|not|without)([\W_]|smoke)|(normal|neutral|negative)", fold_case(name))
    )


def _doubt(names: list[str], request: Request) -> None:
    if names:
        request.doubt(
            f"It is unclear whether {abridge(names)} is fire. Call its class fire or no_fire, "
            "leave it out with data.ignore, or set data.name=folder."
        )
