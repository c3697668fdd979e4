"""Pictures or recordings whose folder is their class: the user's own, and fire against the rest."""

from collections.abc import Callable
from unicodedata import normalize

import numpy as np

from fedsys.data import released
from fedsys.data.cards import not_found
from fedsys.data.decoded import Decoded, decoded_files, key_of
from fedsys.data.images import Images
from fedsys.data.names import class_key, in_order, same, some, words
from fedsys.data.pictures import picture_decoder
from fedsys.data.placing import Placed, place_files
from fedsys.data.reading import Request, Splits
from fedsys.data.recordings import TIME_BINS, recording_decoder

FIRE_WORDS = ("fire", "flame", "blaze", "burn")
NEGATIONS = ("no", "non", "not", "without")


def fire(request: Request) -> Splits:
    if request.as_released:
        return released.fire(request)
    placed = place_files(request, known=[*released.FIRE_FOLDERS, "no_fire"])
    names = sorted({place.label for place in placed.places})
    others = [name for name in names if same(name) not in released.FIRE_FOLDERS]
    request.remarks.notes.append(f"Read as no_fire: {some(others, 12) or 'nothing'}.")
    if fiery := list(filter(_speaks_of_fire, others)):
        request.remarks.warnings.append(
            f"{some(fiery)} is read as no_fire, as only fire/, fire_images/ and Fire_Disaster/ are "
            "fire. Move it into one of those, or set data.name=folder."
        )
    return _splits(request, placed, request.classes, lambda name: int(name not in others))


def folder(request: Request) -> Splits:
    if request.as_released:
        return released.folder(request)
    placed = place_files(request, known=request.classes)
    found: dict[str, str] = {}
    for place in sorted(dict.fromkeys(placed.places), key=lambda place: place.side == "test"):
        found.setdefault(class_key(place.label), normalize("NFC", place.label))
    classes = request.classes or tuple(in_order(found.values()))
    labels = {class_key(name): label for label, name in enumerate(classes)}
    return _splits(request, placed, classes, lambda name: labels.get(class_key(name)))


def _speaks_of_fire(name: str) -> bool:
    negated = any(word in NEGATIONS or word.startswith(("nofi", "nonf")) for word in words(name))
    return any(word in same(name) for word in FIRE_WORDS) and not negated


def _splits(
    request: Request,
    placed: Placed,
    classes: tuple[str, ...],
    label_of: Callable[[str], int | None],
) -> Splits:
    files = placed.files
    places = placed.places
    skipped = request.remarks.skipped
    numbers = {name: label_of(name) for name in {place.label for place in places}}
    labels = np.array([-1 if numbers[p.label] is None else numbers[p.label] for p in places])
    skipped += [
        f"a file in {place.label}/, which is not among data.classes."
        for place in places
        if numbers[place.label] is None
    ]
    samples, problems, _ = _decoded(request, placed)
    skipped += [problems[position] for position in sorted(problems)]
    if len(problems) == len(files):
        raise not_found(request.name, request.needed_path(), "readable samples", skipped[-1])
    labels[list(problems)] = -1

    spellings: dict[str, str] = {}  # train/Ann and test/ann are one owner
    owners = np.array([spellings.setdefault(same(p.owner), p.owner) for p in places])
    paths = (f"{p.owner}/{f.name[p.start :]}" for f, p in zip(files, places, strict=True))
    keys = np.fromiter((key_of(normalize("NFC", path)) for path in paths), np.uint64)
    images = Images(samples, labels.astype(np.int64)).tagged(
        owners if request.owner and (owners != "").any() else None,
        keys if placed.split_by_path else None,
    )
    # A validation folder is the test set where there is no other, and else more to train on.
    test_side = "test" if any(place.side == "test" for place in places) else "validation"
    in_test = np.array([place.side == test_side for place in places])
    usable = labels >= 0
    return Splits(images[usable & ~in_test], images[usable & in_test], classes)


def _decoded(request: Request, placed: Placed) -> Decoded:
    root = request.needed_path()
    remarks = request.remarks
    if placed.are_recordings:
        bins = request.time_bins or TIME_BINS
        decoder = recording_decoder(request.side, bins)
        result = decoded_files(root, placed.files, decoder, request.sensor_size)
        size = int(result.scale)
        if size > request.side:  # other recordings then have to be scaled down alike
            remarks.settled["data.sensor_size"] = size
        remarks.notes.append(f"Events within {size} x {size} are counted in {bins} parts of time.")
    else:
        decoder = picture_decoder(request.side, as_released=False)
        result = decoded_files(root, placed.files, decoder, request.white_level)
        if result.scale:
            remarks.settled["data.white_level"] = result.scale
            remarks.notes.append(f"In pictures of 16 or 32 bits, white is {result.scale:g}.")
    return result
