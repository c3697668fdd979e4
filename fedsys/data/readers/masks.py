"""Pictures with masks, which a table or their names pair."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from posixpath import commonpath

import numpy as np

from fedsys.data.images import VOID
from fedsys.data.names import abridge, find_side, fold_case, fold_class, is_number, normalise_number
from fedsys.data.readers.base import Request, Splits
from fedsys.data.readers.contents import Contents
from fedsys.data.readers.entries import MISSING
from fedsys.data.readers.index import Finder, Table, find_tables
from fedsys.data.readers.listed import (
    gather_splits,
    list_samples,
    list_targets,
    place_samples,
    skip_unlisted,
)
from fedsys.data.readers.listing import File
from fedsys.data.readers.mask_files import Pair, decode_masks
from fedsys.errors import InputError

MASK = re.compile(
    "(mask|label|annot(ation)?|gt|(ground)?truth|seg(mentation|map)?|trimap|target)s?"
)
PICTURE = re.compile("((jpeg)?image|img|picture|photo|frame|input|original|rgb)s?")
FILLER = re.compile("ground|jpeg")
Masks = dict[File, File | None]
"""Each picture's mask, if it has one."""


def read_masks(request: Request) -> Splits:
    contents = list_samples(request)
    top = len(commonpath(list(contents.folders)))
    masks = _find_masks(contents.samples, top)
    pictures = [file for file in contents.samples if file not in masks]
    finder = Finder(contents._replace(samples=pictures or contents.samples))
    tables = find_tables(contents, finder, request)
    paired = _pair_by_tables(request, contents, masks, finder, tables)
    if paired:
        used = {*paired, *paired.values()}
        skip_unlisted(request, [file for file in pictures if file not in used], len(paired))
    else:
        paired = _pair_by_names(request, pictures, masks, top)
        paired = _keep_indexed(request, paired, finder, tables)
    paired = _settle_missing(request, paired)
    owners = {file: "/".join(filter(_is_owner, file.folder[top:].split("/"))) for file in paired}
    places = place_samples(request, contents, finder, tables, owners)

    pairs = {n: Pair(file, mask) for n, file in enumerate(places) if (mask := paired[file])}
    drawn, classes, problems = decode_masks(request, list(pairs.values()))
    targets = np.zeros((len(places), *drawn.shape[1:]), np.uint8)
    targets[list(pairs)] = drawn
    _refuse_inverted(request, drawn, len(classes))
    unread = {n: problems[place] for place, n in enumerate(pairs) if place in problems}
    splits = gather_splits(request, contents, places, targets, classes, unread)
    first = next(iter(pairs.values()))
    request.remarks.notes += [
        f"Pictures such as {first.picture.name} have masks such as {first.mask.name}.",
        _describe_pixels(np.delete(targets, list(unread), 0), classes),
    ]
    return splits


def _split_name(name: str) -> list[str]:
    """The words and numbers of train_masks, JPEGImages, trainannot or img007."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|annot|masks?\b|labels?\b)", " ", name)
    return [fold_class(word) for word in re.findall(r"[^\W\d_]+|\d+", fold_case(spaced))]


def _strip_roles(name: str) -> tuple[str, ...]:
    """What a picture's name has in common with its mask's."""
    roles = (MASK, PICTURE, FILLER)
    return tuple(w for w in _split_name(name) if not any(role.fullmatch(w) for role in roles))


def _is_owner(folder: str) -> bool:
    return bool(_strip_roles(folder)) and not find_side(folder)


def _find_masks(files: list[File], top: int) -> dict[File, None]:
    """By the deepest folder that speaks of masks or pictures, or else by their own names."""

    def holds_masks(folder: str) -> bool:
        for words in map(_split_name, reversed(folder[top:].split("/"))):
            if any(MASK.fullmatch(word) or PICTURE.fullmatch(word) for word in words):
                return any(map(MASK.fullmatch, words))
        return False

    folders = set(filter(holds_masks, {file.folder for file in files}))
    if folders:
        return dict.fromkeys(file for file in files if file.folder in folders)
    return dict.fromkeys(f for f in files if any(map(MASK.fullmatch, _split_name(f.path.stem))))


def _pair_by_tables(
    request: Request,
    contents: Contents,
    masks: dict[File, None],
    finder: Finder,
    tables: list[Table],
) -> Masks:
    """By the column that `data.target` names, or else by one whose name speaks of masks."""
    wanted = [_split_name(name) for name in list_targets(request)]
    # A bare name in that column means a mask, if there is one of that name.
    finders = [Finder(contents._replace(samples=own)) for own in (list(masks), contents.samples)]
    paired: Masks = {}
    for table in tables:
        named = [
            column
            for column, words in enumerate(map(_split_name, table.header))
            if column != table.column
            and (words in wanted if wanted else any(map(MASK.fullmatch, words)))
        ]
        columns = {}
        for column, own in ((column, own) for column in named for own in finders[::-1]):
            # The labels 0 and 1 do not mean the masks 0.png and 1.png.
            cells = (row.cell(column) for row in table.rows)
            names = (cell for cell in cells if wanted or not is_number(normalise_number(cell)))
            if any(own.find(name, table.base) for name in names):
                columns[column] = own
        if len(columns) > 1:
            raise InputError(
                f"{table.file.location} has masks in {abridge(table.header[n] for n in columns)}. "
                "Name one of them in data.target."
            )
        for column, own in columns.items():
            theirs = own.match_rows(table._replace(column=column))
            for (row, picture), (_, mask) in zip(finder.match_rows(table), theirs, strict=True):
                cell = row.cell(column)
                if not picture or request.ignores(cell):
                    continue
                if (not mask and not MISSING.fullmatch(cell)) or mask == picture:
                    raise InputError(f"{table.locate(row)}: there is no mask {cell!r:.80}.")
                if paired.setdefault(picture, mask) != mask:
                    raise InputError(f"{table.locate(row)} gives {picture.name} a second mask.")
    if wanted and not paired:
        raise InputError(f"data.target: no table in {request.path} names masks in that column.")
    return paired


def _pair_by_names(
    request: Request, pictures: list[File], masks: dict[File, None], top: int
) -> Masks:
    """Where several have one name, their other folders have to agree, as train/ and train/ do."""

    def locate(file: File) -> list[tuple[str, ...]]:
        return sorted(filter(None, map(_strip_roles, file.folder[top:].split("/"))))

    namesakes = Counter(_strip_roles(file.path.stem) for file in pictures)
    by_name, by_place = defaultdict(list), defaultdict(list)
    for mask in masks:
        name = _strip_roles(mask.path.stem)
        by_name[name].append(mask)
        by_place[name, *locate(mask)].append(mask)
    paired: Masks = {}
    for picture in pictures:
        name = _strip_roles(picture.path.stem)
        found = by_place[name, *locate(picture)] or by_name[name] * (namesakes[name] == 1)
        found = [mask for mask in found if mask.path.stem == picture.path.stem] or found
        if len(found) > 1:
            raise InputError(
                f"{picture.location} may have the masks {abridge(mask.name for mask in found)}. "
                "Leave all but one kind out with data.ignore."
            )
        paired[picture] = found[0] if found else None
    uses = Counter(filter(None, paired.values()))
    if not uses:
        raise InputError(
            f"No picture in {request.path} has a mask. Put them under the same names in images/ "
            "and masks/, or list them in an index.csv with the columns image and mask."
        )
    for shared in (mask for mask, count in uses.items() if count > 1):
        names = abridge(picture.name for picture, mask in paired.items() if mask == shared)
        raise InputError(
            f"{shared.location} may be the mask of {names}. Leave all but one kind out with "
            "data.ignore."
        )
    strays = [mask for mask in masks if mask not in uses]
    if strays and None in paired.values() and request.missing_masks == "empty":
        raise InputError(
            f"{strays[0].location} has no picture, so a picture without a mask may not be empty. "
            "Rename it, or leave it out with data.ignore."
        )
    request.remarks.skipped += [f"{mask.location} is the mask of no picture." for mask in strays]
    return paired


def _keep_indexed(request: Request, paired: Masks, finder: Finder, tables: list[Table]) -> Masks:
    """An index.csv also chooses among the files under it."""
    indexes = [table for table in tables if table.is_index]
    listed = {file for table in indexes for _, file in finder.match_rows(table)}
    bases = tuple(table.base for table in indexes)
    left = dict.fromkeys(f for f in paired if f not in listed and f.name.startswith(bases))
    request.remarks.skipped += [f"{file.location} is not in index.csv." for file in left]
    return {file: mask for file, mask in paired.items() if file not in left}


def _settle_missing(request: Request, paired: Masks) -> Masks:
    """Some tools save no mask where there is nothing to mark. A test set may have none at all."""
    request.heed("missing_masks")
    drawn = {file.folder for file, mask in paired.items() if mask}
    missing = [file for file, mask in paired.items() if not mask]
    withheld = {f for f in missing if f.folder not in drawn and find_side(f.folder) == "test"}
    unclear = [file.name for file in missing if file not in withheld]
    if unclear and not request.missing_masks:
        raise InputError(
            f"In {request.path}, there is no mask for {abridge(unclear)}. Set "
            "data.missing_masks=empty if such pictures are all background, or else to skip."
        )
    skipped = withheld if request.missing_masks == "empty" else set(missing)
    request.remarks.skipped += [f"{f.location} has no mask." for f in missing if f in skipped]
    return {file: mask for file, mask in paired.items() if file not in skipped}


def _refuse_inverted(request: Request, masks: np.ndarray, classes: int) -> None:
    rims = np.concatenate([masks[:, [0, -1]], masks[:, :, [0, -1]].swapaxes(1, 2)])
    if classes == 2 and not request.mask_values and (rims == 1).mean() > 0.9:
        request.doubt(
            f"The masks in {request.path} are black only inside, as if that were the object and "
            "not the background. List the background's value and then the object's, as in "
            "data.mask_values=[255,0]."
        )


def _describe_pixels(masks: np.ndarray, classes: Sequence[str]) -> str:
    counts = np.sum([np.bincount(mask.ravel(), minlength=VOID + 1) for mask in masks], 0)
    names = {f"class {name}": label for label, name in enumerate(classes)}
    names |= {"void": VOID} if counts[VOID] else {}
    shares = (f"{counts[label] / counts.sum():.1%} {name}" for name, label in names.items())
    return f"Their pixels are {abridge(shares, 12)}."
