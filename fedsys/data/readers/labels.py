"""From the labels that arrays and data sets hold to the numbers of classes, or to other targets."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedsys.data.names import abridge, find_alarm, fold_class, is_number, sort_names
from fedsys.data.readers.base import Request, Splits, Unclear, replaceable
from fedsys.data.readers.mask_files import pick_nearest
from fedsys.data.readers.mask_values import number_arrays
from fedsys.errors import InputError

FEW_CLASSES = 20
FORMS = {
    "labels": "N x L, with a 0 or a 1 for each label",
    "numbers": "N numbers, or N x K",
    "masks": "N x H x W classes from 0, for pictures of that size",
    "any": "numbers, with one shape for all samples",
}


def check_labels(labels: np.ndarray, where: str) -> np.ndarray:
    """Names, or else integers, which a table or MATLAB may have saved as floats."""
    if labels.dtype.kind == "f":
        wrong = ~(np.abs(labels) < 2**53) | (labels != labels.round())
        if wrong.any():
            row = wrong.argmax()
            raise InputError(
                f"{where} must be integers or names, and row {row} is {labels[row]}. "
                "To predict numbers, set task.name=regression."
            )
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
    if are_numbers and not (names or request.classes) and request.rules.strict:
        _refuse_measurements(values, sum(map(len, labels)))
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


def _refuse_measurements(values: np.ndarray, samples: int) -> None:
    """Classes are few, or are counted from 0 or 1 and have several samples each."""
    are_counted = values[0] <= 1 and len(values) > 0.75 * values[-1] and samples >= 2 * len(values)
    if len(values) > FEW_CLASSES and not are_counted:
        raise Unclear(
            f"The targets are {len(values)} different numbers from {values[0]} to {values[-1]}. "
            "Set task.name=regression, or if they are classes, list them in data.classes."
        )


def check_targets(
    request: Request, splits: Sequence[np.ndarray], where: str
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Targets that are not classes, with at least two axes, and the names of the outputs."""
    kind = request.targets
    splits = [y[:, None] if y.ndim == 1 else y for y in splits]
    if kind == "masks":
        splits = [y.squeeze(1) if y.ndim == 4 and y.shape[1] == 1 else y for y in splits]
        splits = [y.squeeze(3) if y.ndim == 4 and y.shape[3] == 1 else y for y in splits]
    axes = {"labels": 2, "numbers": 2, "masks": 3}.get(kind, splits[0].ndim)
    for y in splits:
        if y.dtype.kind not in "biuf" or y.ndim != axes or y.shape[1:] != splits[0].shape[1:]:
            raise InputError(f"{where} must be {FORMS[kind]}. It is {y.dtype}, {y.shape}.")
        if not (finite := np.isfinite(y).reshape(len(y), -1).all(1)).all():
            raise InputError(f"{where} has no value in row {finite.argmin()}. Remove the sample.")
    outputs = splits[0].shape[1]
    if kind == "masks":
        return number_arrays(request, splits, where)
    if kind == "labels":
        values = np.unique(np.concatenate([np.unique(y) for y in splits]))
        if not set(values.tolist()) <= {0, 1}:
            raise InputError(f"{where} must be {FORMS[kind]}. It has {abridge(values.tolist())}.")
    if request.classes and len(request.classes) != outputs and kind != "any":
        raise InputError(f"{where} needs {outputs} name(s) in data.classes, or none.")
    stays = kind == "any" and splits[0].dtype.kind in "iu"
    dtype = np.int64 if stays else np.float32
    return [y.astype(dtype) for y in splits], request.classes or tuple(map(str, range(outputs)))


def fit_masks(masks: np.ndarray, stored: np.ndarray, pixels: np.ndarray, where: str) -> np.ndarray:
    """At the size to which their pictures have been brought, by the nearest pixel."""
    height, width = masks.shape[1:]
    if pixels.ndim != 4 or (height, width) not in pairwise(stored.shape[1:]):
        raise InputError(f"{where} must be {FORMS['masks']}. The samples are {stored.shape}.")
    return pick_nearest(masks, pixels.shape[1])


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
