"""Which class each value or colour of a mask stands for.

No class follows from a value's rank among those that occur, as devices hold different ones.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import ImageColor

from fedsys.data.images import VOID
from fedsys.data.names import abridge, is_number
from fedsys.data.readers.base import Request
from fedsys.errors import InputError

NONE = -1
GREY = 0x010101
WHITES = (255, 65535)
VALUES_NAMED = 24


class Value(NamedTuple):
    """A grey pixel has both, and so has a palette's: its index and its colour."""

    number: int = NONE
    colour: int = NONE
    """As 0xRRGGBB."""

    @classmethod
    def parse(cls, text: str) -> "Value":
        try:
            if is_number(text):
                return cls(number=int(text))
            return cls(colour=int.from_bytes(bytes(ImageColor.getrgb(text)[:3])))
        except ValueError:
            raise InputError(
                f"data.mask_values and data.mask_void take whole numbers and colours such as red "
                f"or #ff0000, and not {text!r:.80}."
            ) from None

    @property
    def is_black(self) -> bool:
        return self.colour == 0 or self == (0, NONE)

    @property
    def is_coloured(self) -> bool:
        """Whether its colour says something else than its number."""
        return self.colour not in (NONE, self.number * GREY)

    def find(self, listed: Sequence["Value"]) -> int | None:
        matching = ((self.number, NONE), (NONE, self.colour))
        return next((place for place, value in enumerate(listed) if value in matching), None)


def parse_values(request: Request) -> tuple[list[Value], list[Value]]:
    """Those of the classes, and those that are void."""
    request.heed("mask_values", "mask_void")
    listed, void = (
        [*map(Value.parse, own or ())] for own in (request.mask_values, request.mask_void)
    )
    if len({*listed, *void}) < len(listed) + len(void):
        raise InputError("data.mask_values and data.mask_void name a value twice. Remove one.")
    if listed and request.classes and len(listed) != len(request.classes):
        raise InputError("data.mask_values needs one value for each of data.classes, in order.")
    return listed, void


def number_values(
    request: Request, found: Mapping[Value, str]
) -> tuple[dict[Value, int], tuple[str, ...]]:
    """Each value's class, and the classes. `found` says where each occurs."""
    listed, void = parse_values(request)
    values = [value for value in sorted(found) if value.find(void) is None]
    count = len(listed or request.classes)
    if count == 1 or count > VOID:
        raise InputError(f"data.classes needs 2 to {VOID} names for masks, the background first.")
    if not count and all(value.is_black for value in values):
        raise InputError(f"Every mask in {request.path} is empty, so there is nothing to learn.")
    if listed:
        numbers = {value: place for value in values if (place := value.find(listed)) is not None}
        if strangers := [value for value in values if value not in numbers]:
            as_numbers = listed[0].number != NONE
            raise InputError(
                f"{found[strangers[0]]} has {_spell(strangers[0], as_numbers)}, which is not among "
                "data.mask_values. Add it there, or to data.mask_void to leave its pixels out."
            )
    else:
        numbers = _take_as_classes(values, count) or _take_as_binary(values, count)
        if values and not numbers:
            raise _explain_unclear(values, found[values[-1]])
    count = count or max(2, 1 + max(set(numbers.values()) - {VOID}))
    return dict.fromkeys(found, VOID) | numbers, request.classes or tuple(map(str, range(count)))


def _are_numbered(values: list[Value]) -> bool:
    """A program that has chosen each file's palette by itself gives its indices no meaning."""
    coloured = [value for value in values if value.is_coloured and value.number != VOID]
    numbers = {value.number for value in coloured}
    is_steady = len(numbers) == len(coloured) and not any(value.is_black for value in coloured)
    return is_steady and NONE not in numbers


def _take_as_classes(values: list[Value], count: int) -> dict[Value, int]:
    """0, 1, 2 and so on, and 255 for void. With two classes, that could be the second."""
    numbers = {value.number for value in values}
    plain = numbers - {VOID}
    top = max(plain, default=0)
    fits = top < count if count else 0 in plain and top < min(2 * len(plain), VOID)
    if VOID in numbers:
        fits = fits and top > 0 and (count or top + 1) > 2
    return {value: value.number for value in values} if fits and _are_numbered(values) else {}


def _take_as_binary(values: list[Value], count: int) -> dict[Value, int]:
    """White on black, or one colour on black."""
    lit = [value for value in values if not value.is_black]
    is_white = all(value.number in WHITES and not value.is_coloured for value in lit)
    is_painted = all(value.is_coloured and value.colour == lit[0].colour for value in lit)
    fits = count <= 2 and (is_white or is_painted)
    return {value: int(value in lit) for value in values} if fits else {}


def _explain_unclear(values: list[Value], example: str) -> InputError:
    as_numbers = _are_numbered(values)
    ordered = values if as_numbers else sorted(values, key=lambda value: value.colour)
    names = list(dict.fromkeys(_spell(value, as_numbers) for value in ordered))
    if names == ["0", "1", "255"]:
        return InputError(
            f"The masks have 0, 1 and, as in {example}, 255. If that marks pixels to leave out, "
            "set data.mask_void=255. If it is the same class as 1, save all masks alike."
        )
    shown = names[:VALUES_NAMED]
    setting = json.dumps([int(n) if is_number(n) else n for n in shown], separators=(",", ":"))
    return InputError(
        f"The masks, such as {example}, have {abridge(names, VALUES_NAMED)}, which does not tell "
        f"their classes. List each class's value, the background first, as in "
        f"'data.mask_values={setting}'. data.mask_void takes those that are no class."
    )


def _spell(value: Value, as_number: bool) -> str:
    is_spelt_so = value.colour == NONE or (as_number and value.number != NONE)
    return str(value.number) if is_spelt_so else f"#{value.colour:06x}"


def number_arrays(
    request: Request, splits: Sequence[np.ndarray], where: str
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Masks that are stored as N x H x W finite numbers."""
    values = np.unique(np.concatenate([np.unique(masks) for masks in splits])).astype(float)
    if wrong := values[(values < 0) | (values % 1 > 0)].tolist():
        raise InputError(f"{where} must hold whole numbers from 0. It has {abridge(wrong)}.")
    found = {Value(int(value)): where for value in values}
    numbers, classes = number_values(request, found)
    table = np.array([numbers[value] for value in found], np.uint8)
    return [table[np.searchsorted(values, masks)] for masks in splits], classes
