"""Samples that are stored as NumPy arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from fedsys.data.axes import arranged, guessed_axes
from fedsys.data.images import Images
from fedsys.data.labels import numbered
from fedsys.data.listing import not_an_archive
from fedsys.data.names import some
from fedsys.data.reading import AUTO, Request, Splits
from fedsys.errors import InputError

Arrays = Mapping[str, np.ndarray]


def read_npz(path: Path, request: Request) -> Splits:
    return from_arrays(path, _arrays(path), request)


def lone_npz(folder: Path) -> Path | None:
    """The .npz in a folder that holds no other data."""
    paths = [p for p in folder.glob("[!.]*") if p.is_dir() or p.suffix.lower() in (".npz", ".zip")]
    return paths[0] if len(paths) == 1 and paths[0].suffix.lower() == ".npz" else None


def from_arrays(
    path: Path | str, arrays: Arrays, request: Request, names: Sequence[str] = ()
) -> Splits:
    """x and y, or x_train and y_train, with or without x_test and y_test."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    suffixes = ["" if "x" in arrays else "_train"]
    suffixes += ["_test"] if "x_test" in arrays or "y_test" in arrays else []
    labels = [_labels(path, arrays, suffix) for suffix in suffixes]
    if len({split.dtype.kind == "U" for split in labels}) > 1:
        raise InputError(f"{path} has labels that are numbers and labels that are text.")
    labels, classes = numbered(labels, request, names)
    axes = guessed_axes(arrays[f"x{suffixes[0]}"], f"{path}: x{suffixes[0]}", request)
    train, *tests = (
        _images(path, arrays, suffix, split, axes, request)
        for suffix, split in zip(suffixes, labels, strict=True)
    )
    read = {f"x{suffix}" for suffix in suffixes}
    if unread := [name for name, array in arrays.items() if array.ndim > 2 and name not in read]:
        request.remarks.warnings.append(
            f"{path} also holds {some(unread)}, which is not read. Only {some(sorted(read))} is."
        )
    return Splits(train, tests[0] if tests else train[:0], classes)


def read_shards(paths: list[Path], request: Request) -> Images:
    """The pictures of several files, each with the arrays x and y."""
    shards = []
    for path in paths:
        arrays = _arrays(path)
        labels = _labels(path, arrays, "")
        if labels.dtype.kind == "U":
            raise InputError(f"{path}: y must be integers. It is text.")
        axes = guessed_axes(arrays["x"], f"{path}: x", request)
        shards.append(_images(path, arrays, "", labels.astype(np.int64), axes, request))
    if len({shard.sample_shape for shard in shards}) > 1:
        raise InputError(f"{paths[0].parent} mixes grey and colour. Save all shards the same way.")
    return Images.joined(shards)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    if not is_zipfile(path):
        raise not_an_archive(path, "an .npz, as numpy.savez writes it")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except Exception as error:  # zipfile, its decompressors and NumPy each have their own
        pickled = "allow_pickle" in str(error)
        remedy = "Save numbers or text, not Python objects" if pickled else "Fetch it again"
        raise InputError(f"{path} cannot be read as .npz: {error}. {remedy}.") from None


def _labels(path: Path | str, arrays: Arrays, suffix: str) -> np.ndarray:
    x_name, y_name = f"x{suffix}", f"y{suffix}"
    if x_name not in arrays or y_name not in arrays:
        raise InputError(f"{path} needs {x_name} and {y_name}. It has: {', '.join(arrays)}.")
    count = len(np.atleast_1d(arrays[x_name]))
    y = arrays[y_name]
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.dtype.kind not in "biuU" or y.shape != (count,) or not count:
        raise InputError(
            f"{path}: {y_name} must be {count or 'some'} integers or names. "
            f"It is {y.dtype}, {y.shape}."
        )
    return y if y.dtype.kind == "U" else y.astype(np.int64)


def _images(
    path: Path | str, arrays: Arrays, suffix: str, labels: np.ndarray, axes: str, request: Request
) -> Images:
    def column(name: str) -> np.ndarray | None:
        values = arrays.get(name + suffix)
        values = values[:, 0] if values is not None and values.shape[1:] == (1,) else values
        if values is not None and values.shape != labels.shape:
            raise InputError(
                f"{path}: {name}{suffix} must have {len(labels)} values, one for each image."
            )
        return values

    pixels = arranged(arrays[f"x{suffix}"], axes, f"{path}: x{suffix}", request)
    images = Images(pixels, labels, column("track"))
    if not request.owner:
        return images
    return images.tagged(column("client" if request.owner == AUTO else request.owner))
