"""Samples that are stored as NumPy arrays."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from fedsys.data.images import Images
from fedsys.data.names import abridge, find_side, is_holdout, split_words
from fedsys.data.readers.axes import MAX_COUNT, arrange, guess_axes
from fedsys.data.readers.base import AUTO, Request, Splits, replaceable
from fedsys.data.readers.labels import (
    check_labels,
    check_owners,
    check_targets,
    fit_masks,
    number_labels,
)
from fedsys.data.readers.listing import explain_bad_archive
from fedsys.errors import InputError

Arrays = Mapping[str, np.ndarray]
ROLES = {
    "x": "x|(image|img|input|frame|sample|feature)s?|data",
    "y": "y|(label|target)s?",
    "client": "(client|owner)s?",
    "track": "tracks?",
}


def read_npz(path: Path, request: Request) -> Splits:
    return read_arrays(path, _load_npz(path), request)


def find_lone_npz(folder: Path) -> Path | None:
    """The .npz in a folder that holds no other data."""
    paths = [p for p in folder.glob("[!.]*") if p.is_dir() or p.suffix.lower() in (".npz", ".zip")]
    return paths[0] if len(paths) == 1 and paths[0].suffix.lower() == ".npz" else None


def read_arrays(
    path: Path | str, arrays: Arrays, request: Request, names: Sequence[str] = ()
) -> Splits:
    """x and y, or x_train and y_train, with or without x_test and y_test."""
    arrays = {name: np.asarray(a) for name, a in arrays.items() if not request.ignores(name)}
    arrays = standardise_names(request, arrays, path)
    suffixes = ["" if "x" in arrays else "_train"]
    suffixes += ["_test"] if "x_test" in arrays or "y_test" in arrays else []
    if request.targets == "classes":
        labels = [_take_labels(path, arrays, suffix) for suffix in suffixes]
        if len({split.dtype.kind == "U" for split in labels}) > 1:
            raise InputError(f"{path} has labels that are numbers and labels that are text.")
        labels, classes = number_labels(request, labels, names)
    else:
        stored = [_take_targets(path, arrays, suffix) for suffix in suffixes]
        labels, classes = check_targets(request, stored, f"{path}: y{suffixes[0]}")
    axes = guess_axes(request, arrays[f"x{suffixes[0]}"], f"{path}: x{suffixes[0]}")
    train, *tests = (
        _take_images(path, arrays, suffix, split, axes, request)
        for suffix, split in zip(suffixes, labels, strict=True)
    )
    read = {f"{role}{suffix}" for role in "xy" for suffix in suffixes}
    if unread := [name for name, array in arrays.items() if array.ndim > 2 and name not in read]:
        request.doubt(
            f"{path} also holds {abridge(unread)}, which would not be read. Rename it, as in "
            "x_train, x_val or x_test, or leave it out with data.ignore."
        )
    brightest = train.pixels.max() if train.are_pictures else 0
    if 0 < brightest <= MAX_COUNT and not request.white_level:
        request.doubt(
            f"{path} has no value over {brightest}, which as pictures are black. Set "
            "data.white_level to the value of white, or for time series data.axes=NTC."
        )
    return Splits(train, tests[0] if tests else train[:0], classes)


@replaceable
def standardise_names(request: Request, arrays: Arrays, path: Path | str) -> Arrays:
    """X_train, trainX and train_images are all x_train. Other names stay."""
    roles = ROLES
    if request.owner not in (None, AUTO):
        roles = roles | {"client": "(?!)", request.owner: "".join(split_words(request.owner))}
    renamed = dict(arrays)
    for name in arrays:
        sides = [find_side(word) for word in split_words(name) if find_side(word)]
        rest = "".join(word for word in split_words(name) if not find_side(word))
        role = next((role for role in roles if re.fullmatch(roles[role], rest)), None)
        is_plain = len(sides) < 2 and not is_holdout(name) and not re.search(r"\d", name)
        if role and is_plain and (role != "x" or arrays[name].ndim > 1):
            usual = "_".join([role, *sides])
            if usual not in renamed:
                renamed[usual] = renamed.pop(name)
    return _join_validation(path, renamed, request)


def _join_validation(path: Path | str, arrays: Arrays, request: Request) -> Arrays:
    """A validation set is the test set where there is no other, and else more to train on."""
    if "x_validation" not in arrays:
        return arrays
    _take_targets(path, arrays, "_validation")
    joined = dict(arrays)
    suffix = "_test" if "x_test" not in arrays else "" if "x" in arrays else "_train"
    for role in {*ROLES, request.owner}:
        if (extra := joined.pop(f"{role}_validation", None)) is not None:
            own = arrays.get(f"{role}{suffix}", extra[:0])
            if own.shape[1:] != extra.shape[1:] or (role == "x" and own.dtype != extra.dtype):
                raise InputError(f"{path}: {role} has another shape or type for validation.")
            joined[f"{role}{suffix}"] = np.concatenate([own, extra])
    use = "the test set" if suffix == "_test" else "trained on, as there is a test set"
    request.remarks.notes.append(f"The validation samples are {use}.")
    return joined


def read_shards(paths: list[Path], request: Request) -> Images:
    """The pictures of several files, each with the arrays x and y."""
    shards = []
    for path in paths:
        arrays = _load_npz(path)
        labels = _take_labels(path, arrays, "")
        if labels.dtype.kind == "U":
            raise InputError(f"{path}: y must be integers. It is text.")
        axes = guess_axes(request, arrays["x"], f"{path}: x")
        shards.append(_take_images(path, arrays, "", labels.astype(np.int64), axes, request))
    if len({shard.sample_shape for shard in shards}) > 1:
        raise InputError(f"{paths[0].parent} mixes grey and colour. Save all shards the same way.")
    return Images.joined(shards)


def _load_npz(path: Path) -> dict[str, np.ndarray]:
    if not is_zipfile(path):
        raise explain_bad_archive(path, "an .npz, as numpy.savez writes it")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except Exception as error:  # zipfile, its decompressors and NumPy each have their own
        pickled = "allow_pickle" in str(error)
        remedy = "Save numbers or text, not Python objects" if pickled else "Fetch it again"
        raise InputError(f"{path} cannot be read as .npz: {error}. {remedy}.") from None


def _take_targets(path: Path | str, arrays: Arrays, suffix: str) -> np.ndarray:
    x_name, y_name = f"x{suffix}", f"y{suffix}"
    if x_name not in arrays or y_name not in arrays:
        raise InputError(f"{path} needs {x_name} and {y_name}. It has: {', '.join(arrays)}.")
    return np.atleast_1d(arrays[y_name])


def _take_labels(path: Path | str, arrays: Arrays, suffix: str) -> np.ndarray:
    y, y_name = _take_targets(path, arrays, suffix), f"y{suffix}"
    count = len(np.atleast_1d(arrays[f"x{suffix}"]))
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():  # one-hot
        y = y.argmax(1)
    if y.dtype.kind not in "biufU" or y.shape != (count,) or not count:
        raise InputError(
            f"{path}: {y_name} must be {count or 'some'} integers, names or one-hot rows. "
            f"It is {y.dtype}, {y.shape}. For other targets than classes, set task.name."
        )
    return check_labels(y, f"{path}: {y_name}")


def _take_images(
    path: Path | str, arrays: Arrays, suffix: str, labels: np.ndarray, axes: str, request: Request
) -> Images:
    def take_column(name: str) -> np.ndarray | None:
        values = arrays.get(name + suffix)
        values = values[:, 0] if values is not None and values.shape[1:] == (1,) else values
        if values is not None and values.shape != (len(labels),):
            raise InputError(
                f"{path}: {name}{suffix} must have {len(labels)} values, one for each image."
            )
        return values

    pixels = arrange(arrays[f"x{suffix}"], axes, f"{path}: x{suffix}", request)
    if len(pixels) != len(labels):
        raise InputError(f"{path} has {len(pixels)} in x{suffix}, and {len(labels)} in y{suffix}.")
    if request.targets == "masks":
        labels = fit_masks(labels, arrays[f"x{suffix}"], pixels, f"{path}: y{suffix}")
    tracks = take_column("track")
    owners = (
        take_column("client" if request.owner == AUTO else request.owner) if request.owner else None
    )
    check_owners(owners, str(path), request)
    return Images(pixels, labels, tracks, owners)
