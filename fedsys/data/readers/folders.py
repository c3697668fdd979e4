"""Pictures or recordings in files, whose class is their folder or their row in a table."""

from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from unicodedata import normalize

import numpy as np

from fedsys.data.images import Images, Rows
from fedsys.data.names import abridge, fold_case, fold_class, is_number, sort_names
from fedsys.data.readers.base import Request, Splits, replaceable
from fedsys.data.readers.cache import Decoded, decode_files, hash_text
from fedsys.data.readers.cards import explain_absence
from fedsys.data.readers.contents import list_contents
from fedsys.data.readers.pictures import make_picture_decoder
from fedsys.data.readers.placing import Placed, place_files
from fedsys.data.readers.recordings import decode_recordings


@replaceable
def read_folder(request: Request) -> Splits:
    placed = place_files(request, list_contents(request), known=request.classes)
    found: dict[str, str] = {}
    for place in sorted(dict.fromkeys(placed.places), key=lambda place: place.side == "test"):
        found.setdefault(fold_class(place.label), normalize("NFC", place.label))
    classes = request.classes or tuple(sort_names(found.values()))
    labels = {fold_class(name): label for label, name in enumerate(classes)}
    request.remarks.left_out |= {name for key, name in found.items() if key not in labels}
    _check_left_out(placed, set(labels), request)
    return decode_splits(request, placed, classes, lambda name: labels.get(fold_class(name)))


def _check_left_out(placed: Placed, classes: set[str], request: Request) -> None:
    """A choice among the folders is plain only if it finds all its classes, and none like them."""
    groups: dict[tuple[str, str], set[str]] = {}
    for place in set(placed.places):
        groups.setdefault((place.side, place.owner), set()).add(fold_class(place.label))
    words = [name for name in classes if not is_number(name)]
    suspects = {
        name
        for found in groups.values()
        for name in found - classes
        if not classes <= found
        or get_close_matches(name, words, 1, 0.75)
        or any(word in name for word in words if len(word) > 2)
    }
    if suspects:
        request.doubt(
            f"{request.path} has {abridge(sorted(suspects))}, which is not among data.classes "
            f"({abridge(request.classes, 12)}) and may be one of them by another name. Rename it, "
            "or leave it out with data.ignore. To take folders and not a table's labels, set "
            "data.layout."
        )


def decode_splits(
    request: Request,
    placed: Placed,
    classes: tuple[str, ...],
    label_of: Callable[[str], int | None],
) -> Splits:
    files, places = placed.files, placed.places
    skipped = request.remarks.skipped
    numbers = {name: label_of(name) for name in {place.label for place in places}}
    labels = np.array([-1 if numbers[p.label] is None else numbers[p.label] for p in places])
    skipped += [
        f"a file in {place.label}/, which is not among data.classes."
        for place in places
        if numbers[place.label] is None
    ]
    samples, problems, _ = decode_placed(request, placed)
    skipped += [problems[position] for position in sorted(problems)]
    if len(problems) == len(files):
        raise explain_absence(request.name, request.require_path(), "readable samples", skipped[-1])
    labels[list(problems)] = -1
    totals = Counter(place.label for place in places)
    for name, count in Counter(places[position].label for position in problems).items():
        if 2 * count > totals[name] and numbers[name] is not None:
            first = next(problems[n] for n in sorted(problems) if places[n].label == name)
            request.doubt(
                f"Most files of {name} cannot be used: {first} Or leave them out with data.ignore."
            )
    train, test = divide_samples(request, placed, samples, labels.astype(np.int64), labels >= 0)
    return Splits(train, test, classes)


def divide_samples(
    request: Request, placed: Placed, samples: Rows, targets: np.ndarray, usable: np.ndarray
) -> tuple[Images, Images]:
    """The training set and the test set."""
    files, places = placed.files, placed.places
    spellings: dict[str, str] = {}  # train/Ann and test/ann are one owner
    owners = np.array([spellings.setdefault(fold_case(p.owner), p.owner) for p in places])
    paths = (f"{p.owner}/{f.name[p.start :]}" for f, p in zip(files, places, strict=True))
    keys = np.fromiter((hash_text(normalize("NFC", path)) for path in paths), np.uint64)
    images = Images(
        samples,
        targets,
        owners=owners if request.owner and (owners != "").any() else None,
        keys=keys if placed.split_by_path else None,
    )
    # A validation folder is the test set where there is no other, and else more to train on.
    test_side = "test" if any(place.side == "test" for place in places) else "validation"
    in_test = np.array([place.side == test_side for place in places])
    return images[usable & ~in_test], images[usable & in_test]


def decode_placed(request: Request, placed: Placed) -> Decoded:
    if placed.are_recordings:
        return decode_recordings(placed.files, request)
    request.heed("white_level")
    decoder = make_picture_decoder(request)
    result = decode_files(request.require_path(), placed.files, decoder, request.white_level)
    if result.scale:
        request.remarks.settled["data.white_level"] = result.scale
        request.remarks.notes.append(f"In pictures of 16 or 32 bits, white is {result.scale:g}.")
    return result
