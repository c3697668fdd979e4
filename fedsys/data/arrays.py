"""Images and event-camera frames stored as NumPy arrays."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedsys.data.images import Images, Splits
from fedsys.data.pictures import resized_all
from fedsys.errors import InputError


def read_npz(path: Path, side: int) -> Splits:
    return from_arrays(path, _arrays(path), side)


def from_arrays(path: Path | str, arrays: Mapping[str, np.ndarray], side: int) -> Splits:
    """x and y, or x_train and y_train, with or without x_test and y_test."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    train = _images(path, arrays, "" if "x" in arrays else "_train", side)
    has_test = "x_test" in arrays or "y_test" in arrays
    return Splits(train, _images(path, arrays, "_test", side) if has_test else train[:0])


def read_shards(paths: list[Path], side: int) -> Images:
    """The images of several files, each with the arrays x and y."""
    shards = [_images(path, _arrays(path), "", side) for path in paths]
    if len({shard.pixels.shape[1:] for shard in shards}) > 1:
        raise InputError(f"{paths[0].parent} mixes grey and colour. Save all shards the same way.")
    return Images.joined(shards)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except Exception as error:  # zipfile, its decompressors and NumPy each have their own
        raise InputError(f"{path} cannot be read as .npz: {error}. Fetch it again.") from None


def _images(path: Path | str, arrays: Mapping[str, np.ndarray], suffix: str, side: int) -> Images:
    x_name, y_name = f"x{suffix}", f"y{suffix}"
    if x_name not in arrays or y_name not in arrays:
        raise InputError(f"{path} needs {x_name} and {y_name}. It has: {', '.join(arrays)}.")
    x, y, tracks = arrays[x_name], arrays[y_name], arrays.get(f"track{suffix}")
    x = x[..., None] if x.ndim == 3 else x
    y = y[:, 0] if y.shape[1:] == (1,) else y
    are_images = x.ndim == 4 and x.dtype == np.uint8 and x.shape[3] in (1, 3)
    are_frames = x.ndim == 5 and x.dtype.kind in "biuf" and np.isfinite(x).all()
    if not x.size or not (are_images or are_frames):
        raise InputError(
            f"{path}: {x_name} must be uint8 images of N x H x W x 3 (or x 1), or finite event "
            f"frames of N x T x C x H x W. It is {x.dtype}, {x.shape}."
        )
    if y.dtype.kind not in "iu" or y.shape != (len(x),):
        raise InputError(f"{path}: {y_name} must be {len(x)} integers. It is {y.dtype}, {y.shape}.")
    if tracks is not None and tracks.shape != y.shape:
        raise InputError(f"{path}: track{suffix} must have {len(x)} values, one for each image.")
    return Images(_squared(x) if are_frames else resized_all(x, side), y.astype(np.int64), tracks)


def _squared(frames: np.ndarray) -> np.ndarray:
    """Resizing would blur the events, so frames keep their size, and are padded with none."""
    height, width = frames.shape[3:]
    side = max(height, width)
    return np.pad(frames, [(0, 0)] * 3 + [(0, side - height), (0, side - width)])
