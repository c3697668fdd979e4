"""A reader for each data set."""

from collections.abc import Callable

import numpy as np

from fedsys.data.arrays import read_shards
from fedsys.data.cards import card, not_found
from fedsys.data.decoded import decoded
from fedsys.data.download import cache_folder, download_failed, fetch
from fedsys.data.folders import fire, folder
from fedsys.data.images import Images, Request, Splits
from fedsys.data.pictures import list_files, resized_all
from fedsys.errors import InputError


def digits(request: Request) -> Splits:
    from sklearn.datasets import load_digits  # slow to import

    if request.path:
        raise InputError(
            f"The digits are built in, and {request.path} is not read for them. "
            "For your own pictures, set data.name=folder."
        )
    bunch = load_digits()
    pixels = np.round(bunch.images * (255 / 16)).astype(np.uint8)[..., None]
    images = Images(resized_all(pixels, request.side), bunch.target.astype(np.int64))
    return Splits(*images.split(0.2, "test"))


def belgiumts(request: Request) -> Splits:
    path = request.path or fetch(card("belgiumts").downloads, cache_folder("belgiumts"))
    # The annotation files add nothing: the folder is the class, and the name has the pole.
    files = [f for f in list_files(path) if f.is_picture and f.path.parent.name.isdecimal()]
    splits = np.array([file.path.parent.parent.name.lower() for file in files])
    for split in ("training", "testing"):
        if split not in splits:
            raise not_found("belgiumts", path, f"{split} images")
    pixels, problems = decoded(path, files, request.side)
    if any(problems):
        raise InputError(f"{next(filter(None, problems))} Fetch the data again.")
    labels = np.array([int(file.path.parent.name) for file in files])
    images = Images(pixels, labels, np.array([file.path.stem.split("_")[0] for file in files]))
    return Splits(images[splits == "training"], images[splits == "testing"])


def cifar10(request: Request) -> Splits:
    path, side = request.path, request.side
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


SOURCES: dict[str, Callable[[Request], Splits]] = {
    "digits": digits,
    "belgiumts": belgiumts,
    "cifar10": cifar10,
    "fire": fire,
    "folder": folder,
}
