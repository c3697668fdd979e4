"""A Hugging Face data set, on disk or by its name. Their library does the reading."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL.Image import DecompressionBombError

from fedsys.data.images import Images
from fedsys.data.names import abridge, find_side, is_holdout
from fedsys.data.readers.base import AUTO, OWNER_COLUMNS, Request, Splits, replaceable
from fedsys.data.readers.cache import Decoder, Sample, decode_items, hash_text
from fedsys.data.readers.contents import list_contents
from fedsys.data.readers.folders import read_folder
from fedsys.data.readers.labels import check_labels, check_owners, number_labels
from fedsys.data.readers.pictures import Conversion, load_picture
from fedsys.data.readers.torch_datasets import read_items
from fedsys.errors import InputError

EXTRA = 'pip install ".[datasets]"'


def is_saved(path: Path) -> bool:
    """Whether `save_to_disk` has written it."""
    table = (path / "state.json").exists() and any(path.glob("*.arrow"))
    return table or (path / "dataset_dict.json").exists()


@replaceable
def holds_files(request: Request) -> bool:
    """Whether it is a plain folder of pictures, of which their library may drop any number."""
    if not request.path or not request.path.is_dir() or request.repository or request.subset:
        return False
    contents = list_contents(request)
    packed = any(file.suffix in (".arrow", ".parquet", ".tar") for file in contents.unread)
    return not packed and len(contents.samples) > 1 and not contents.are_recordings


@replaceable
def read_huggingface(request: Request) -> Splits:
    if holds_files(request):
        return read_folder(request)
    request.heed("columns")
    try:
        from datasets import ClassLabel, Image, concatenate_datasets  # slow to import
    except ImportError:
        raise InputError(f"Hugging Face data sets need the extra: {EXTRA}") from None

    source, tables = _load(request)
    features = next(iter(tables.values())).features
    kinds = {
        kind: [n for n, f in features.items() if isinstance(f, kind)]
        for kind in (Image, ClassLabel)
    }
    labels = kinds[ClassLabel] or [name for name in features if name in ("label", "labels", "y")]
    samples = kinds[Image] or [name for name in features if name == "x"]
    if request.columns:
        samples, labels = [request.columns[0]], list(request.columns[1:])
    if len(samples) != 1 or len(labels) != 1:
        raise InputError(
            f"{source} has the columns {abridge(features, 20)}. Say which hold the samples and the "
            "labels, as in data.columns=[image,label]."
        )
    sample, label = samples[0], labels[0]
    owner = request.owner
    if owner == AUTO:
        owner = next((name for name in OWNER_COLUMNS if name in features), None)
    columns = [sample, label, *([owner] if owner else [])]
    if missing := [name for name in columns if name not in features]:
        raise InputError(f"{source} has no column {missing[0]!r}. It has: {abridge(features, 20)}.")
    request.remarks.notes.append(f"The samples are the column {sample}, and the labels {label}.")

    names = getattr(features[label], "names", [])
    numberings = (getattr(table.features.get(label), "names", names) for table in tables.values())
    if any(numbering != names for numbering in numberings):
        raise InputError(
            f"The splits of {source} number their classes differently. Give {label!r} one "
            "ClassLabel in all of them."
        )
    sides = _assign_sides({n: t.select_columns(columns) for n, t in tables.items()}, label, request)
    joined = {side: concatenate_datasets(parts) for side, parts in sides.items()}
    if sample in kinds[Image]:
        return _read_pictures(source, joined, columns, names, request)
    items = {side: _read_rows(table, columns) for side, table in joined.items()}
    return read_items(source, items, request, names)


def _load(request: Request) -> tuple[str, dict[str, Any]]:
    from datasets import load_dataset, load_from_disk

    if bool(request.path) == bool(request.repository):
        raise InputError(
            "data.name=huggingface needs one of the two: data.path for a data set on disk, or "
            "data.repository for one on the Hub."
        )
    source = str(request.path or request.repository)
    try:
        if request.path and is_saved(request.path):
            found = load_from_disk(source)
        else:
            request.heed("subset")
            found = load_dataset(source, request.subset)
    except Exception as error:  # the library, the hub and its HTTP client share no base class
        raise InputError(
            f"Hugging Face's library cannot load {source}: {error!s:.300}\nCheck its name and "
            "data.subset. With no network, give a copy from save_to_disk as data.path."
        ) from None
    tables = dict(found) if isinstance(found, dict) else {"train": found}
    if not (tables := {name: t for name, t in tables.items() if not request.ignores(name)}):
        raise InputError(f"data.ignore leaves no split of {source}. Name fewer.")
    return source, tables


def _assign_sides(tables: dict[str, Any], label: str, request: Request) -> dict[str, list[Any]]:
    """The tables for training and for testing, less their unlabelled rows."""
    found: dict[str, list[Any]] = {"train": [], "validation": [], "test": []}
    for name, table in tables.items():
        side = find_side(name) if len(tables) > 1 else "train"
        # A ClassLabel of -1 is how the Hub withholds the labels of a test set.
        withheld = (None, -1) if hasattr(table.features[label], "names") else (None,)
        labelled = [row for row, value in enumerate(table[label][:]) if value not in withheld]
        if not side:
            if labelled:
                request.doubt(
                    f"The split {name} is neither train nor test. Leave it out with data.ignore."
                )
        elif labelled:
            found[side].append(table.select(labelled))
        request.remarks.skipped += [f"a row of {name} has no label."] * (len(table) - len(labelled))
    if not found["train"]:
        raise InputError(f"None of the splits {abridge(tables)} is a labelled one for training.")
    # A validation split is the test set where there is no other, and else more to train on.
    if found["test"]:
        if held := list(filter(is_holdout, tables)):
            request.doubt(
                f"The split {abridge(held)} would be trained on, as there is a test set too. Leave "
                "one of them out with data.ignore."
            )
        return {"train": found["train"] + found["validation"], "test": found["test"]}
    sides = {"train": found["train"], "test": found["validation"]}
    return {side: parts for side, parts in sides.items() if parts}


def _read_rows(table: Any, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    # Arrow's format would turn bytes into 64-bit integers, which are no pictures.
    stored = getattr(table.features[columns[0]], "dtype", None)
    for row in table.with_format("numpy"):
        sample, *rest = (row[name] for name in columns)
        yield sample.astype(np.uint8) if stored == "uint8" else sample, *rest


def _read_pictures(
    source: str, tables: dict[str, Any], columns: list[str], names: list[str], request: Request
) -> Splits:
    """Through the cache of decoded pictures, so that a large data set stays out of memory."""
    from datasets import Image

    sample, label, *owner = columns
    conversion = request.rules.choose(Conversion)
    request.heed("white_level")
    stored = {side: t.cast_column(sample, Image(decode=False)) for side, t in tables.items()}

    def decode(item: tuple[str, int], white_level: float | None) -> Sample:
        side, row = item
        where = f"{source}: {side} row {row}"
        try:
            data = read_stored_bytes(request, stored[side][row][sample])
            picture = load_picture(io.BytesIO(data)) if data else tables[side][row][sample]
            return conversion(white_level).to_sample(picture, where, request.side)
        except (OSError, ValueError, AttributeError, SyntaxError, DecompressionBombError) as error:
            raise InputError(f"{where} cannot be read: {error}.") from None

    items = [(side, row) for side, table in tables.items() for row in range(len(table))]
    stamps = {side: _make_stamp(table) for side, table in tables.items()}
    keys = np.array([hash_text(f"{stamps[side]}/{row}") for side, row in items], np.uint64)
    identity = ("huggingface", PIL.__version__, request.subset, sample, request.rules.number)
    decoder = Decoder(identity, (request.side, request.side, 3), np.uint8, decode)
    pixels, problems, white_level = decode_items(source, items, keys, decoder, request.white_level)
    request.remarks.skipped += problems.values()
    if white_level:
        request.remarks.settled["data.white_level"] = white_level

    def join_column(name: str) -> np.ndarray:
        return np.concatenate([np.array(table[name][:]) for table in tables.values()])

    if join_column(label).dtype.kind not in "biufU" or join_column(label).ndim != 1:
        raise InputError(f"{source}: {label} must hold one integer or name in each row.")
    given = check_labels(join_column(label), f"{source}: {label}")
    (labels,), classes = number_labels(request, [given], names)
    owners = join_column(owner[0]) if owner else None
    check_owners(owners, source, request)
    images = Images(pixels, labels, owners=owners)
    usable = pixels.rows >= 0
    in_test = np.array([side == "test" for side, _ in items])
    return Splits(images[usable & ~in_test], images[usable & in_test], classes)


@replaceable
def read_stored_bytes(request: Request, cell: dict[str, Any] | None) -> bytes | None:
    """We open these ourselves, as their library would keep only the top 8 bits of deep colour."""
    return (cell or {}).get("bytes")


def _make_stamp(table: Any) -> str:
    """Changes when the table does."""
    files = [Path(file["filename"]) for file in table.cache_files]
    return ascii([table._fingerprint, *((f.name, f.stat().st_mtime_ns) for f in files)])
