"""A reader for each data set."""

from collections.abc import Callable
from importlib.metadata import distribution

import numpy as np

from fedsys.data.cache import decoded_files
from fedsys.data.images import Images
from fedsys.data.readers.base import Request, Splits
from fedsys.data.readers.cards import card, not_found
from fedsys.data.readers.cifar import cifar10
from fedsys.data.readers.contents import list_unpacked
from fedsys.data.readers.download import cache_folder, fetch
from fedsys.data.readers.fire import fire
from fedsys.data.readers.folders import folder
from fedsys.data.readers.huggingface import huggingface
from fedsys.data.readers.pictures import SUFFIXES, picture_decoder, resized_all
from fedsys.errors import InputError


def digits(request: Request) -> Splits:
    if request.path:
        raise InputError(
            f"The digits are built in, and {request.path} is not read for them. "
            "For your own pictures, set data.name=folder."
        )
    # scikit-learn's own file, as importing it would cost each process two seconds.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), np.int64, delimiter=",")
    pixels = np.round(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1)
    images = Images(resized_all(pixels, request.side), table[:, -1])
    return Splits(*images.split(0.2, "test"))


def belgiumts(request: Request) -> Splits:
    path = request.path or fetch(card("belgiumts").downloads, cache_folder("belgiumts"))
    # The annotation files add nothing: the folder is the class, and the name has the pole.
    pictures = (file for file in list_unpacked(path) if file.suffix in SUFFIXES)
    files = [file for file in pictures if file.path.parent.name.isdecimal()]
    splits = np.array([file.path.parent.parent.name.lower() for file in files])
    for split in ("training", "testing"):
        if split not in splits:
            raise not_found("belgiumts", path, f"{split} images")
    pixels, problems, _ = decoded_files(path, files, picture_decoder(request))
    if problems:
        raise InputError(f"{problems[min(problems)]} Fetch the data again.")
    labels = np.array([int(file.path.parent.name) for file in files])
    images = Images(pixels, labels, np.array([file.path.stem.split("_")[0] for file in files]))
    return Splits(images[splits == "training"], images[splits == "testing"])


def femnist(request: Request) -> Splits:
    """It comes as an .npz, which never reaches a data set's own reader."""
    raise not_found("femnist", request.needed_path(), ".npz")


SOURCES: dict[str, Callable[[Request], Splits]] = {
    "digits": digits,
    "belgiumts": belgiumts,
    "cifar10": cifar10,
    "femnist": femnist,
    "fire": fire,
    "folder": folder,
    "huggingface": huggingface,
}
