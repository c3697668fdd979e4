"""A reader for each data set. `read_source` chooses among them."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedsys.data.images import Images
from fedsys.data.readers.arrays import find_lone_npz, read_npz, read_shards
from fedsys.data.readers.base import Request, Splits
from fedsys.data.readers.cache import decode_files, find_cache_folder
from fedsys.data.readers.cards import explain_absence, fetch, load_card
from fedsys.data.readers.contents import list_unpacked
from fedsys.data.readers.fire import read_fire
from fedsys.data.readers.folders import read_folder
from fedsys.data.readers.huggingface import is_saved, read_huggingface
from fedsys.data.readers.listed import read_listed
from fedsys.data.readers.masks import read_masks
from fedsys.data.readers.pictures import SUFFIXES, make_picture_decoder, resize_all
from fedsys.errors import InputError

CIFAR_FOLDER = "cifar-10-batches-py"


def read_digits(request: Request) -> Splits:
    if request.path:
        raise InputError(
            f"The digits are built in, and {request.path} is not read for them. "
            "For your own pictures, set data.name=folder."
        )
    lines = load_card("digits").samples.replace(" ", "").split()
    signs = np.frombuffer("".join(lines).lower().encode(), np.uint8).reshape(len(lines), -1)
    table = np.searchsorted(np.frombuffer(b"0123456789abcdefg", np.uint8), signs).astype(np.int64)
    pixels = np.round(table[:, 1:] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1)
    images = Images(resize_all(pixels, request.side), table[:, 0])
    return Splits(*images.split(0.2, "test"))


def read_belgiumts(request: Request) -> Splits:
    path = request.path or fetch("belgiumts")[0].parent
    # The annotation files add nothing: the folder is the class, and the name has the pole.
    pictures = (file for file in list_unpacked(path) if file.suffix in SUFFIXES)
    files = [file for file in pictures if file.path.parent.name.isdecimal()]
    splits = np.array([file.path.parent.parent.name.lower() for file in files])
    for split in ("training", "testing"):
        if split not in splits:
            raise explain_absence("belgiumts", path, f"{split} images")
    pixels, problems, _ = decode_files(path, files, make_picture_decoder(request))
    if problems:
        raise InputError(f"{problems[min(problems)]} Fetch the data again.")
    labels = np.array([int(file.path.parent.name) for file in files])
    images = Images(pixels, labels, np.array([file.path.stem.split("_")[0] for file in files]))
    return Splits(images[splits == "training"], images[splits == "testing"])


def read_cifar10(request: Request) -> Splits:
    path = request.path
    if path and (shards := sorted(path.glob("[!.]*.npz"))):
        train, test = (
            [s for s in shards if split in s.name.lower()] for split in ("train", "test")
        )
        if not train or not test or sorted(train + test) != shards:
            raise explain_absence("cifar10", path, "clear set of train and test shards")
        return Splits(read_shards(train, request), read_shards(test, request))

    root = path or find_cache_folder("cifar10")
    splits = _read_batches(root, request.side)
    if not splits and not path:
        _unpack(*fetch("cifar10"))
        splits = _read_batches(root, request.side)
    if not splits:
        raise explain_absence("cifar10", root, "whole, undamaged set of batches")
    return splits


def _read_batches(root: Path, side: int) -> Splits | None:
    # torchvision unpickles a batch only once its checksum is that of the official file.
    from torchvision.datasets import CIFAR10  # slow to import

    root = root.parent if root.name == CIFAR_FOLDER else root
    try:
        splits = [CIFAR10(root, train) for train in (True, False)]
    except (OSError, RuntimeError):
        return None
    train, test = (Images(resize_all(s.data, side), np.array(s.targets)) for s in splits)
    return Splits(train, test)


def _unpack(archive: Path) -> None:
    """Each batch gets its name only once it is whole."""
    (archive.parent / CIFAR_FOLDER).mkdir(exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=archive.parent) as scratch:
        shutil.unpack_archive(archive, scratch)  # its checksum has shown it to be the official one
        for batch in Path(scratch, CIFAR_FOLDER).iterdir():
            batch.replace(archive.parent / CIFAR_FOLDER / batch.name)


SOURCES: dict[str, Callable[[Request], Splits]] = {
    "digits": read_digits,
    "belgiumts": read_belgiumts,
    "cifar10": read_cifar10,
    "fire": read_fire,
    "folder": read_folder,
    "huggingface": read_huggingface,
}
BY_TARGETS = {"masks": read_masks, "numbers": read_listed, "labels": read_listed}
"""They read a folder whose files have other targets than classes."""


def read_source(request: Request) -> Splits:
    """An .npz serves for any data set, and `folder` takes whatever form it finds."""
    path = request.path
    if path and path.suffix.lower() == ".npz":
        return read_npz(path, request)
    if path and path.is_dir() and request.name in ("folder", "femnist"):
        if arrays := find_lone_npz(path):
            return read_npz(arrays, request)
        if is_saved(path):
            return read_huggingface(request)
    if path and request.name == "folder" and path.suffix.lower() in (".csv", ".parquet", ".xlsx"):
        raise InputError(
            f"{path} is a table. If its rows are the samples, set data.name=table. If it "
            "labels pictures, give the folder that holds both."
        )
    if request.name not in SOURCES:  # it comes only as arrays
        raise explain_absence(request.name, request.require_path(), ".npz")
    if request.name == "folder" and request.targets in BY_TARGETS:
        return BY_TARGETS[request.targets](request)
    return SOURCES[request.name](request)
