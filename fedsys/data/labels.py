"""From the labels that arrays and data sets hold to the numbers of classes."""

from collections.abc import Sequence

import numpy as np

from fedsys.data.names import class_key, in_order, is_number, some
from fedsys.data.reading import Request
from fedsys.errors import InputError


def numbered(
    labels: Sequence[np.ndarray], request: Request, names: Sequence[str] = ()
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Each split's labels as positions among the classes, and the classes.

    `names` are what the data itself calls its labels 0, 1, 2 and so on.
    """
    values = np.unique(np.concatenate(labels))
    are_numbers = values.dtype.kind in "iu"
    named = bool(names) and are_numbers and 0 <= values[0] <= values[-1] < len(names)
    found = [names[value] if named else str(value) for value in values.tolist()]
    classes = request.classes or tuple(names if named else _classes(found, are_numbers))
    positions = {class_key(name): position for position, name in enumerate(classes)}
    strangers = [name for name in found if class_key(name) not in positions]
    if not strangers and len(positions) == len(classes):
        table = np.array([positions[class_key(name)] for name in found])
    elif set(found) <= set(classes):  # as A and a are, among the letters
        table = np.array([classes.index(name) for name in found])
    elif are_numbers and not named:
        table = values
    else:
        raise InputError(f"The labels {some(strangers)} are not among data.classes. Check both.")

    if request.as_released and are_numbers:
        if all(map(is_number, request.classes)) and request.classes and (table != values).any():
            request.remarks.warnings.append(
                f"The labels are taken as positions among the classes {some(classes)}, as the "
                "first release took them. To take them as names, set data.reader_version=2."
            )
        return [split.astype(np.int64) for split in labels], ()
    return [table[np.searchsorted(values, split)].astype(np.int64) for split in labels], classes


def _classes(found: list[str], are_numbers: bool) -> list[str]:
    """A class for each label that occurs, so that labels from 1 make no empty class 0."""
    if not are_numbers:
        return in_order(found)
    # Beside a 0, a negative label marks a sample as unlabelled, and the run refuses it.
    return [name for name in found if is_number(name)] if "0" in found else found
