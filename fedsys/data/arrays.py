"""Images stored as NumPy arrays."""

from pathlib import Path

import numpy as np

from fedsys.data.images import Images, Splits
from fedsys.data.pictures import resized_all
from fedsys.errors import InputError


def read_npz(path: Path, side: int) -> Splits:
    """The training and test images of one file."""
    arrays = _arrays(path)
    return Splits(_images(path, arrays, "_train", side), _images(path, arrays, "_test", side))


def read_shards(paths: list[Path], side: int) -> Images:
    """The images of several files, each with the arrays x and y."""
    shards = [_images(path, _arrays(path), "", side) for path in paths]
    if len({shard.pixels.shape[3] for shard in shards}) > 1:
        raise InputError(f"{paths[0].parent} mixes grey and colour. Save all shards the same way.")
    return Images.joined(shards)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except Exception as error:  # zipfile, its decompressors and NumPy each have their own
        raise InputError(f"{path} cannot be read as .npz: {error}. Fetch it again.") from None


def _images(path: Path, arrays: dict[str, np.ndarray], suffix: str, side: int) -> Images:
    x_name, y_name = f"x{suffix}", f"y{suffix}"
    if x_name not in arrays or y_name not in arrays:
        raise InputError(f"{path} needs {x_name} and {y_name}. It has: {', '.join(arrays)}.")
    x, y, tracks = arrays[x_name], arrays[y_name], arrays.get(f"track{suffix}")
    x = x[..., None] if x.ndim == 3 else x
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if x.dtype != np.uint8 or x.ndim != 4 or x.shape[3] not in (1, 3) or not x.size:
        raise InputError(
            f"{path}: {x_name} must be uint8, N x H x W x 3 (or x 1), with N at least 1. "
            f"It is {x.dtype}, {x.shape}."
        )
    if y.dtype.kind not in "iu" or y.shape != (len(x),):
        raise InputError(f"{path}: {y_name} must be {len(x)} integers. It is {y.dtype}, {y.shape}.")
    if tracks is not None and tracks.shape != y.shape:
        raise InputError(f"{path}: track{suffix} must have {len(x)} values, one for each image.")
    return Images(resized_all(x, side), y.astype(np.int64), tracks)
