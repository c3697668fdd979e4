"""A reader for each data set. Each returns the training images and the test images."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedsys.data.arrays import read_shards
from fedsys.data.cards import card, not_found
from fedsys.data.download import cache_folder, download_failed, fetch
from fedsys.data.fire import fire
from fedsys.data.images import Images, Splits
from fedsys.data.pictures import list_files, read_picture, resized, resized_all


def digits(path: Path | None, side: int) -> Splits:
    from sklearn.datasets import load_digits  # slow to import

    if path:
        raise not_found("digits", path)
    bunch = load_digits()
    pixels = np.round(bunch.images * (255 / 16)).astype(np.uint8)[..., None]
    images = Images(resized_all(pixels, side), bunch.target.astype(np.int64))
    return Splits(*images.split(0.2, "test"))


def belgiumts(path: Path | None, side: int) -> Splits:
    path = path or fetch(card("belgiumts").downloads, cache_folder("belgiumts"))
    pictures = [file for file in list_files(path) if file.is_picture]

    def read(split: str) -> Images:
        # The annotation files add nothing: the folder is the class, and the name has the pole.
        files = [
            file
            for file in pictures
            if file.path.parent.parent.name.lower() == split and file.path.parent.name.isdecimal()
        ]
        if not files:
            raise not_found("belgiumts", path, f"{split} images")
        return Images(
            np.stack([resized(read_picture(file), side) for file in files]),
            np.array([int(file.path.parent.name) for file in files]),
            np.array([file.path.stem.split("_")[0] for file in files]),
        )

    return Splits(read("training"), read("testing"))


def cifar10(path: Path | None, side: int) -> Splits:
    if path and (shards := sorted(path.glob("[!.]*.npz"))):
        train, test = (
            [s for s in shards if split in s.name.lower()] for split in ("train", "test")
        )
        if not train or not test or sorted(train + test) != shards:
            raise not_found("cifar10", path, "clear set of train and test shards")
        return Splits(read_shards(train, side), read_shards(test, side))

    # torchvision unpickles a batch only once its checksum is that of the official file.
    from torchvision.datasets import CIFAR10  # slow to import

    root = path or cache_folder("cifar10")
    root = root.parent if root.name == CIFAR10.base_folder else root
    try:
        splits = [CIFAR10(root, train, download=path is None) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        if path:
            raise not_found("cifar10", path, "whole, undamaged set of batches") from None
        raise download_failed(CIFAR10.url, error) from None
    train_set, test_set = (Images(resized_all(s.data, side), np.array(s.targets)) for s in splits)
    return Splits(train_set, test_set)


SOURCES: dict[str, Callable[[Path | None, int], Splits]] = {
    "digits": digits,
    "belgiumts": belgiumts,
    "cifar10": cifar10,
    "fire": fire,
}
