"""Made-up data sets on disk."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedsys.data import Data

SIDE = 4


def write_tree(folders, root="data", count=3, suffix="png"):
    """Pictures whose red is their folder's place in `folders`, and whose green is their number."""
    for place, folder in enumerate(folders):
        Path(root, folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture = Image.new("RGB", (SIDE, SIDE), (place, number, 0))
            picture.save(Path(root, folder, f"{number}.{suffix}"))
    return Path(root)


def load(path="data", unsplit="train", **settings):
    settings = {"name": "folder", "image_size": SIDE} | settings
    return Data(path=Path(path), **settings).load(0, unsplit)


def reading(dataset, folders):
    """For each folder that was read: its split, its class and, if there is one, its owner."""
    found = {}
    for side, images in {"train": dataset.train, "test": dataset.test}.items():
        for row, place in enumerate(images.pixels[:, 0, 0, 0]):
            owner = "" if images.owners is None else images.owners[row]
            words = f"{side} {dataset.classes[images.labels[row]]} {owner}".strip()
            assert found.setdefault(list(folders)[place], words) == words
    return found


def complaints(dataset):
    return " ".join([*dataset.remarks.warnings, *dataset.skipped])


def write_numbered(root):
    """Twelve classes, 0 to 11, of ten pictures. Each has a bright square in a place of its own."""
    for label, number in np.ndindex(12, 10):
        Path(root, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(square(label, 10 + number)).save(Path(root, str(label), f"{number}.png"))
    return Path(root)


def square(label, background=10):
    pixels = np.full((8, 8, 3), background, np.uint8)
    pixels[label // 4 * 2 :, label % 4 * 2 :][:2, :2] = 220
    return pixels


def atis_bytes(t, x, y, p):
    """Events as N-MNIST has them: x, y, then a polarity bit and 23 bits of time."""
    events = zip(*(np.asarray(column).tolist() for column in (t, x, y, p)), strict=True)
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3) for t, x, y, p in events)
