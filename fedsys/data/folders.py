"""Pictures whose folder is their class: the user's own, and fire against the rest."""

from collections.abc import Collection
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from fedsys.data.cards import not_found
from fedsys.data.decoded import decoded
from fedsys.data.images import Images, Request, Splits
from fedsys.data.index import index_key, read_index
from fedsys.data.pictures import File, list_files

FIRE_FOLDERS = ("fire", "fire_disaster", "fire_images")
SPLITS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(["test", "testing"], "test")
SPLITS |= dict.fromkeys(["val", "valid", "validation"], "validation")


class Tree(NamedTuple):
    pixels: np.ndarray
    folders: list[str]
    """Each picture's class folder."""
    in_test: np.ndarray
    skipped: list[str]

    def labelled(self, labels: list[int], classes: tuple[str, ...]) -> Splits:
        """A label of -1 leaves its picture out."""
        images = Images(self.pixels, np.array(labels, np.int64))
        train, test = ((images.labels >= 0) & side for side in (~self.in_test, self.in_test))
        return Splits(images[train], images[test], tuple(self.skipped), classes)


def fire(request: Request) -> Splits:
    tree = _read_tree(request, known=[*FIRE_FOLDERS, "no_fire"])
    return tree.labelled([same(folder) in FIRE_FOLDERS for folder in tree.folders], request.classes)


def folder(request: Request) -> Splits:
    tree = _read_tree(request, known=[same(name) for name in request.classes])
    found = {same(name): normalize("NFC", name) for name in reversed(tree.folders)}
    classes = request.classes or tuple(found[key] for key in sorted(found))
    label_of = {same(name): label for label, name in enumerate(classes)}
    tree.skipped.extend(
        f"a picture in {name}/, which is not among data.classes."
        for name in tree.folders
        if same(name) not in label_of
    )
    return tree.labelled([label_of.get(same(name), -1) for name in tree.folders], classes)


def same(name: str) -> str:
    """What names have in common that differ only in case, or in how their accents are stored."""
    return normalize("NFC", name).casefold()


def _read_tree(request: Request, known: Collection[str]) -> Tree:
    root = request.needed_path()
    files = list_files(root)
    pictures = [file for file in files if file.is_picture]
    top = _outer_folders(pictures, known)
    indexes = [f for f in files if f.path.name == "index.csv" and len(f.path.parts) == top + 1]
    listed = read_index(indexes[0]) if indexes else {}
    keys = [index_key("/".join(file.path.parts[top:])) for file in pictures]
    absent = sorted(set(listed) - set(keys))
    skipped = [f"{key} is in index.csv, but not in {root}." for key in absent]

    pixels, problems = decoded(root, pictures, request.side)
    rows, folders, splits = [], [], []
    for row, (file, key) in enumerate(zip(pictures, keys, strict=True)):
        parents = list(key.parent.parts)
        split = SPLITS[same(parents.pop(0))] if parents and same(parents[0]) in SPLITS else "train"
        if problems[row]:
            skipped.append(problems[row])
        elif not parents:
            skipped.append(f"{file.location} is in no class's folder.")
        elif indexes and key not in listed:
            skipped.append(f"{file.location} is not in index.csv.")
        else:
            rows.append(row)
            folders.append(parents[0])
            splits.append(listed.get(key, split))
    if not rows:
        raise not_found(request.name, root, "readable pictures in class folders", *skipped[:1])
    # A validation folder is the test set where there is no other, and else more to train on.
    in_test = np.array(splits) == ("test" if "test" in splits else "validation")
    return Tree(pixels[rows], folders, in_test, skipped)


def _outer_folders(files: list[File], known: Collection[str]) -> int:
    """How many folders merely enclose everything, as when a zip holds one folder.

    A lone folder is a class, not an enclosure, if it has a `known` name and holds no others, or
    if it holds nothing but pictures.
    """
    depth = 0
    while True:
        here, below = (_names_at(files, level) for level in (depth, depth + 1))
        is_class = not below or (here <= set(known) and not below & {*known, *SPLITS})
        if len(here) != 1 or here & SPLITS.keys() or is_class:
            return depth
        depth += 1


def _names_at(files: list[File], level: int) -> set[str]:
    return {same(file.path.parts[level]) for file in files if len(file.path.parts) > level + 1}
