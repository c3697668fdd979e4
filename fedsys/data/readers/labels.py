"""From the labels that arrays and data sets hold to the numbers of classes."""

from collections.abc import Sequence

import numpy as np

from fedsys.data.names import abridge, find_alarm, fold_class, is_number, sort_names
from fedsys.data.readers.base import Request, Splits, replaceable
from fedsys.errors import InputError


def check_labels(labels: np.ndarray, where: str) -> np.ndarray:
    """Names, or else integers, which a table or MATLAB may have saved as floats."""
    if labels.dtype.kind == "f":
        wrong = ~(np.abs(labels) < 2**53) | (labels != labels.round())
        if wrong.any():
            row = wrong.argmax()
            raise InputError(f"{where} must be integers or names, and row {row} is {labels[row]}.")
    return labels if labels.dtype.kind == "U" else labels.astype(np.int64)


def check_owners(owners: np.ndarray | None, where: str, request: Request) -> None:
    for row, owner in enumerate([] if owners is None else owners.tolist()):
        if owner in (None, "") or owner != owner:
            return request.doubt(f"{where} has no owner in row {row}. Fill it in.")


@replaceable
def number_labels(
    request: Request, labels: Sequence[np.ndarray], names: Sequence[str]
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Each split's labels as positions among the classes, and the classes.

    `names` are what the data itself calls its labels 0, 1, 2 and so on.
    """
    values = np.unique(np.concatenate(labels))
    are_numbers = values.dtype.kind in "iu"
    if not are_numbers and "" in values:
        request.doubt("Some labels are empty. Fill them in, or remove their samples.")
    named = bool(names) and are_numbers and 0 <= values[0] <= values[-1] < len(names)
    found = [names[value] if named else str(value) for value in values.tolist()]
    classes = request.classes or tuple(names if named else _list_classes(found, are_numbers))
    positions = {fold_class(name): position for position, name in enumerate(classes)}
    strangers = [name for name in found if fold_class(name) not in positions]
    if not strangers and len(positions) == len(classes):
        table = np.array([positions[fold_class(name)] for name in found])
    elif set(found) <= set(classes):  # as A and a are, among the letters
        table = np.array([classes.index(name) for name in found])
    elif are_numbers and not named:
        table = values
        mixed = len(strangers) < len(found) and all(map(is_number, classes))
        if mixed and 0 <= values[0] <= values[-1] < len(classes):
            request.doubt(
                f"The labels {abridge(strangers)} are not among the classes {abridge(classes)}, "
                "and the others are. Correct them or data.classes."
            )
    else:
        raise InputError(f"The labels {abridge(strangers)} are not among data.classes. Check both.")
    return [table[np.searchsorted(values, split)].astype(np.int64) for split in labels], classes


def _list_classes(found: list[str], are_numbers: bool) -> list[str]:
    """A class for each label that occurs, so that labels from 1 make no empty class 0."""
    if not are_numbers:
        return sort_names(found)
    # Beside a 0, a negative label marks a sample as unlabelled, and the run refuses it.
    return [name for name in found if is_number(name)] if "0" in found else found


@replaceable
def put_alarm_last(request: Request, splits: Splits) -> Splits:
    """Precision and recall are those of the second class. Classes that are given stay."""
    if request.classes or find_alarm(splits.classes) != 0:
        return splits
    train, test = (part.replace(labels=1 - part.labels) for part in (splits.train, splits.test))
    return Splits(train, test, splits.classes[::-1])
