"""Which folders of a tree are splits, which are owners, and which are classes.

A pattern such as split/owner/class may say. Names alone cannot: `train` is one of CIFAR-100's
classes. So without a pattern, a folder counts as a split only if it has a split's name and also
holds folders of its own, and what stays unclear is refused.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from posixpath import commonpath
from typing import NamedTuple

from fedsys.data.names import abridge, find_side, fold_case, fold_class, split_words
from fedsys.data.readers.base import Request
from fedsys.errors import InputError

REMEDY = "data.layout says how to read it, and data.ignore what to leave out: see docs/data.md."
ROLES = ("class", "owner", "split")
TEST_NAMES = ("test", "testing", "validation")
PACKAGING = re.compile(r"(jpeg)?images|imgs|annotations|(.*[\W_])?(part|batch|fold|chunk)[\W_]?\d+")


class Place(NamedTuple):
    """What the files in and under a class's folder are."""

    label: str
    side: str = ""
    """train, test or validation. It is empty where no folder says."""
    owner: str = ""
    start: int = 0
    """Where the class's folder begins in a file's path. What precedes it is packaging."""


@dataclass
class Folder:
    name: str = ""
    path: str = ""
    """From the top, with a / at its end."""
    files: int = 0
    """The samples in it and under it."""
    children: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def build_tree(cls, counts: Mapping[str, int]) -> "Folder":
        root = cls()
        for path, count in counts.items():
            folder = root
            for name in filter(None, path.split("/")):
                folder = folder.children.setdefault(name, cls(name, f"{folder.path}{name}/"))
                folder.files += count
        return root

    @property
    def inside(self) -> list["Folder"]:
        return list(self.children.values())

    @property
    def keys(self) -> set[str]:
        return set(map(fold_class, self.children))

    def chain(self) -> list["Folder"]:
        """This folder, and each one that is alone inside the last."""
        chain = [self]
        while len(chain[-1].children) == 1:
            chain += chain[-1].inside
        return chain

    @property
    def branches(self) -> bool:
        return bool(self.chain()[-1].children)

    def keys_within(self) -> set[str]:
        """The names of the folders in it, down to where it first branches."""
        return {key for folder in self.chain() for key in folder.keys}

    def find_holder(self, keys: Collection[str]) -> "Folder | None":
        """The first folder of its chain that holds one of these, or else the one that branches."""
        chain = self.chain()
        holders = (folder for folder in chain if not folder.keys.isdisjoint(keys))
        return next(holders, chain[-1] if self.branches else None)


@dataclass
class FolderLayout:
    places: dict[str, Place] = field(default_factory=dict)
    """By the path of a folder, which ends in a /."""
    top: str = ""
    """The folder that the data set is in."""
    doubts: list[str] = field(default_factory=list)
    """The signs that it is not what was meant."""

    def find_place(self, folder: str) -> Place | None:
        while folder and f"{folder}/" not in self.places:
            folder = folder.rpartition("/")[0]
        return self.places.get(f"{folder}/")


class Part(NamedTuple):
    """A folder that holds classes, perhaps inside some that merely wrap them."""

    folder: Folder
    side: str = ""
    owner: str = ""


def find_layout(
    request: Request, counts: Mapping[str, int], known: Iterable[str], has_owners: bool
) -> FolderLayout:
    """From each folder's number of samples, the classes if `known`, and what the tables give."""
    if request.layout:
        return _match_layout(counts, request.layout, request.test_layout)
    return _infer_layout(counts, known, by_owner=bool(request.owner) and not has_owners)


def parse_levels(pattern: str) -> list[str]:
    """Raises ValueError for a pattern that makes no sense."""
    levels = pattern.replace("\\", "/").strip("/").split("/")
    if "class" not in levels or any(levels.count(role) > 1 for role in ROLES):
        raise ValueError("it should name each level once, as in split/class or */owner/class")
    return levels


def _match_layout(folders: Collection[str], pattern: str, test_pattern: str | None) -> FolderLayout:
    """The folders that neither pattern matches are left out."""
    layout = FolderLayout()
    patterns = {"data.layout": pattern, "data.test_layout": test_pattern}
    for (key, text), side in zip(patterns.items(), ("", "test"), strict=True):
        if text is None:
            continue
        levels = parse_levels(text)
        heads = {"/".join(folder.split("/")[: len(levels)]) for folder in folders if folder}
        places = {
            f"{head}/": place for head in heads if (place := _match_place(head, levels, side))
        }
        if not places:
            raise InputError(
                f"{key}={text} matches no folder of samples. It starts at data.path, where there "
                f"is, for example, {max(folders, key=len, default='nothing')}/."
            )
        layout.places |= places
    return layout


def _match_place(folder: str, levels: list[str], side: str) -> Place | None:
    names = folder.split("/")
    if len(names) < len(levels):
        return None
    found = dict(zip(levels, names, strict=True))
    for level, name in zip(levels, names, strict=True):
        if level not in ROLES and not fnmatchcase(fold_case(name), fold_case(level)):
            return None
    if "split" in found and not side:
        side = find_side(found["split"])
        if not side:
            return None
    start = sum(len(name) + 1 for name in names[: levels.index("class")])
    return Place(found["class"], side, found.get("owner", ""), start)


def _infer_layout(counts: Mapping[str, int], known: Iterable[str], by_owner: bool) -> FolderLayout:
    known = set(map(fold_class, known))
    top = _unwrap(Folder.build_tree(counts), known)
    # A folder that is given as the test set, and no more, is all for testing.
    lone_side = "test" if fold_case(top.name) in (*TEST_NAMES, "val", "valid") else ""
    layout = FolderLayout(top=top.path)
    parts = _find_splits(top, known, layout.doubts, by_owner) or [Part(top, lone_side)]
    if by_owner:
        parts = _divide_by_owner(parts, known, layout.doubts)

    holders = [part.folder.find_holder(known) for part in parts]
    classes = known.union(*(holder.keys for holder in holders if holder))
    for part in parts:
        holder = part.folder if part.folder is top else part.folder.find_holder(classes)
        # A lone folder of an unheard-of name, such as test/images, holds unlabelled pictures.
        if not holder and (part.owner or not any(holders)):
            holder = part.folder
        if holder and holder.children:
            layout.places |= _place_classes(holder, part)
            if holder.keys.isdisjoint(known):
                layout.doubts += _find_doubts(holder)
    return layout


def find_flat_sides(folders: Collection[str]) -> dict[str, str]:
    """The split of each folder in which files lie flat, unless all the names say the same."""
    shared = len(commonpath(list(folders)))
    named = {folder: map(find_side, folder[shared:].split("/")) for folder in folders}
    sides = {folder: next(filter(None, found), "") for folder, found in named.items()}
    return sides if len(set(sides.values())) > 1 else dict.fromkeys(folders, "")


def _unwrap(root: Folder, known: set[str]) -> Folder:
    """Past the folders that merely enclose everything, as when a zip holds one folder."""
    folder = root
    while len(folder.children) == 1:
        (only,) = folder.inside
        holds_data_set = only.keys_within() & known or any(map(find_side, only.children))
        if not only.children or (fold_class(only.name) in known and not holds_data_set):
            break
        folder = only
    return folder


def _find_splits(
    parent: Folder, known: set[str], doubts: list[str], by_owner: bool = False
) -> list[Part]:
    """The folders in `parent`, if they are splits."""
    sides = {folder.path: _find_folder_side(folder, by_owner) for folder in parent.inside}
    named = [
        folder
        for folder in parent.inside
        if sides[folder.path] and (fold_class(folder.name) not in known or folder.keys & known)
    ]
    others = [folder for folder in parent.inside if folder not in named]
    classes = {key for folder in named for key in folder.chain()[-1].keys} | known
    splits = [Part(folder, sides[folder.path]) for folder in named]

    if by_owner and len(named) > 1 and len({split.side for split in splits}) == 1:
        return []  # owners such as dev1/ and dev2/
    if any(f.keys_within() & {fold_class(other.name) for other in others} for f in named):
        # As in cat/, dog/ and test/cat/: the classes beside a split are for training.
        rest = replace(parent, children={folder.name: folder for folder in others})
        return [Part(rest, "train"), *splits]
    paired = len({side for _, side, _ in splits}) > 1 and len(named) >= len(others)
    hold_classes = any(folder.branches or folder.keys_within() & known for folder in named)
    outnumbered = len(others) > 2 * len(named) + 1  # a class of trains, among many classes
    if not paired and (outnumbered or not hold_classes):
        return []
    if unclear := [f for f in others if f.branches or f.keys_within() & classes]:
        doubts.append(
            f"{abridge(f.path for f in named)} look like splits, and it is unclear what "
            f"{abridge(f.path for f in unclear)} beside them would be. {REMEDY}"
        )
    return splits


def _find_folder_side(folder: Folder, by_owner: bool) -> str:
    """A split may have been unpacked into a folder of any name, as in archive-2/test/."""
    wrappers = folder.chain()[1:] if folder.branches and not by_owner else []
    return next(filter(None, (find_side(each.name) for each in [folder, *wrappers])), "")


def _divide_by_owner(parts: list[Part], known: set[str], doubts: list[str]) -> list[Part]:
    """A part for each owner's folder. Where there is no level of owners, the parts as they are."""
    holders = [part.folder.find_holder(known) for part in parts]
    candidates = [
        owner for holder in holders if holder and not holder.keys & known for owner in holder.inside
    ]
    if len({key for owner in candidates for key in owner.keys_within()}) < 2:
        return parts
    owners = {fold_class(owner.name) for owner in candidates}
    classes = known.union(*(owner.keys_within() for owner in candidates)) - owners
    found = []
    for part in parts:
        holder = part.folder.find_holder(owners)
        # A test set may lie in class folders, for all owners together.
        if not holder or holder.keys <= classes or not any(f.children for f in holder.inside):
            found.append(part)
            continue
        for owner in holder.inside:
            inner = _find_splits(_unwrap(owner, known), known, doubts) or [Part(owner)]
            found += [Part(folder, side or part.side, owner.name) for folder, side, _ in inner]
    return found


def _place_classes(holder: Folder, part: Part) -> dict[str, Place]:
    start = len(holder.path)
    places = {f.path: Place(f.name, part.side, part.owner, start) for f in holder.inside}
    if not part.side and _splits_lie_inside(holder):
        for folder in holder.inside:
            for split in folder.inside:
                places[split.path] = places[folder.path]._replace(side=find_side(split.name))
    return places


def _splits_lie_inside(holder: Folder) -> bool:
    """As in cat/train, cat/test, dog/train and dog/test."""
    sides = {find_side(name) for folder in holder.inside for name in folder.children}
    return len(sides) > 1 and "" not in sides


def _find_doubts(holder: Folder) -> Iterator[str]:
    """The signs that the folders in `holder` are not the classes, though they are taken to be."""
    outer = holder.inside
    taken = f"{abridge(f.path for f in outer)} would be the classes, but"
    if _splits_lie_inside(holder):
        below = [{k for split in f.inside for k in split.keys_within()} for f in outer]
        branching = [any(split.branches for split in f.inside) for f in outer]
    else:
        below = [folder.keys_within() for folder in outer]
        branching = [folder.branches for folder in outer]
    seen = Counter(key for keys in below for key in keys)
    nested = [keys for keys, branches in zip(below, branching, strict=True) if branches]
    if recurring := sorted({key for keys in nested for key in keys if seen[key] > 1}):
        yield (
            f"{taken} the same folders recur inside them ({abridge(recurring)}). If the outer ones "
            f"are owners, set partition.kind=natural. Otherwise {REMEDY}"
        )
    elif suspect := _find_data_set(holder):
        yield f"{taken} {suspect.path} looks like a data set by itself. {REMEDY}"
    elif len(outer) > 1 and all(branching):
        yield f"{taken} each holds several folders, which may be the classes instead. {REMEDY}"
    elif tests := [folder.path for folder in outer if _is_called_test(folder.name)]:
        yield f"{taken} {abridge(tests)} looks like a test set without labels. {REMEDY}"
    elif parts := [folder.path for folder in outer if PACKAGING.fullmatch(fold_case(folder.name))]:
        named = abridge(parts)
        hint = " To learn the masks, set task.name=segmentation." * ("masks" in holder.keys)
        yield f"{taken} {named} is no name of a class.{hint} A table can give labels, or {REMEDY}"


def _find_data_set(holder: Folder) -> Folder | None:
    """A folder that repeats those beside it, or alone has many of its own and most samples."""
    nested = [folder for folder in holder.inside if folder.branches]
    total = sum(folder.files for folder in holder.inside)
    for folder in nested:
        inner = folder.chain()[-1].keys
        dominates = len(nested) == 1 and len(inner) > 2 and 2 * folder.files > total
        if dominates or len(inner & holder.keys) > 1:
            return folder
    return None


def _is_called_test(name: str) -> bool:
    """As test1 and TestImages are, and a test tube is not."""
    word = "".join(split_words(name))
    return word.startswith(TEST_NAMES) and bool(find_side(word))
