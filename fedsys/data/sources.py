"""A reader for each data set."""

from collections.abc import Callable

import numpy as np

from fedsys.data.cards import card, not_found
from fedsys.data.cifar import cifar10
from fedsys.data.decoded import decoded_files
from fedsys.data.download import cache_folder, fetch
from fedsys.data.folders import fire, folder
from fedsys.data.huggingface import huggingface
from fedsys.data.images import Images
from fedsys.data.pictures import SUFFIXES, picture_decoder, resized_all
from fedsys.data.reading import Request, Splits
from fedsys.data.released import unpacked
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
    files = [f for f in unpacked(path) if f.suffix in SUFFIXES and f.path.parent.name.isdecimal()]
    splits = np.array([file.path.parent.parent.name.lower() for file in files])
    for split in ("training", "testing"):
        if split not in splits:
            raise not_found("belgiumts", path, f"{split} images")
    decoder = picture_decoder(request.side, request.as_released)
    pixels, problems, _ = decoded_files(path, files, decoder)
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
