"""Class folders as the first release read them, for its runs. Nothing here may change."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from fedsys.data.cards import not_found
from fedsys.data.decoded import decoded_files
from fedsys.data.images import Images
from fedsys.data.index import index_key, read_index
from fedsys.data.listing import File, list_files, ordered, zips_in
from fedsys.data.mapped import Rows
from fedsys.data.names import same
from fedsys.data.pictures import SUFFIXES, picture_decoder
from fedsys.data.reading import Request, Splits

FIRE_FOLDERS = ("fire", "fire_disaster", "fire_images")
SPLITS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(["test", "testing"], "test")
SPLITS |= dict.fromkeys(["val", "valid", "validation"], "validation")


class Tree(NamedTuple):
    pixels: Rows
    folders: list[str]
    """Each picture's class folder."""
    in_test: np.ndarray

    def labelled(self, labels: list[int], classes: tuple[str, ...]) -> Splits:
        """A label of -1 leaves its picture out."""
        images = Images(self.pixels, np.array(labels, np.int64))
        train, test = ((images.labels >= 0) & side for side in (~self.in_test, self.in_test))
        return Splits(images[train], images[test], classes)


def fire(request: Request) -> Splits:
    tree = _read_tree(request, known=[*FIRE_FOLDERS, "no_fire"])
    return tree.labelled([same(folder) in FIRE_FOLDERS for folder in tree.folders], request.classes)


def folder(request: Request) -> Splits:
    tree = _read_tree(request, known=[same(name) for name in request.classes])
    found = {same(name): normalize("NFC", name) for name in reversed(tree.folders)}
    classes = request.classes or tuple(found[key] for key in sorted(found))
    label_of = {same(name): label for label, name in enumerate(classes)}
    request.remarks.skipped.extend(
        f"a picture in {name}/, which is not among data.classes."
        for name in tree.folders
        if same(name) not in label_of
    )
    return tree.labelled([label_of.get(same(name), -1) for name in tree.folders], classes)


def unpacked(root: Path) -> list[File]:
    """Zips that lie beside pictures are what those pictures were unpacked from."""
    files = list_files(root)
    if root.is_file() or any(file.suffix in SUFFIXES for file in files):
        return files
    return ordered(file for path in zips_in(root) for file in list_files(path))


def _read_tree(request: Request, known: Collection[str]) -> Tree:
    root = request.needed_path()
    files = unpacked(root)
    pictures = [file for file in files if file.suffix in SUFFIXES]
    top = _outer_folders(pictures, known)
    indexes = [f for f in files if f.name.split("/")[top:] == ["index.csv"]]
    listed = read_index(indexes[0]) if indexes else {}
    keys = [index_key("/".join(file.name.split("/")[top:])) for file in pictures]
    skipped = request.remarks.skipped
    skipped += [
        f"{key} is in index.csv, but not in {root}." for key in sorted(listed.keys() - keys)
    ]

    pixels, problems, _ = decoded_files(root, pictures, picture_decoder(request.side, True))
    rows, folders, splits = [], [], []
    for row, (file, key) in enumerate(zip(pictures, keys, strict=True)):
        parents = key.split("/")[:-1]
        split = SPLITS[same(parents.pop(0))] if parents and same(parents[0]) in SPLITS else "train"
        if row in problems:
            skipped.append(problems[row])
        elif not parents:
            skipped.append(f"{file.location} is in no class's folder.")
        elif indexes and key not in listed:
            skipped.append(f"{file.location} is not in index.csv.")
        else:
            rows.append(row)
            folders.append(parents[0])
            splits.append(listed[key].split if indexes else split)
    if not rows:
        raise not_found(request.name, root, "readable pictures in class folders", *skipped[:1])
    # A validation folder is the test set where there is no other, and else more to train on.
    in_test = np.array(splits) == ("test" if "test" in splits else "validation")
    return Tree(pixels[np.array(rows)], folders, in_test)


def _outer_folders(files: list[File], known: Collection[str]) -> int:
    """How many folders merely enclose everything, as when a zip holds one folder.

    A lone folder is a class, not an enclosure, if it has a `known` name and holds no others, or
    if it holds nothing but pictures.
    """
    folders = [name.split("/") for name in {file.folder for file in files} if name]
    depth = 0
    while True:
        here, below = (_names_at(folders, level) for level in (depth, depth + 1))
        is_class = not below or (here <= set(known) and not below & {*known, *SPLITS})
        if len(here) != 1 or here & SPLITS.keys() or is_class:
            return depth
        depth += 1


def _names_at(folders: list[list[str]], level: int) -> set[str]:
    return {same(parts[level]) for parts in folders if len(parts) > level}
