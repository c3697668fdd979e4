"""What was read, in words."""

from collections.abc import Iterator

import numpy as np

from fedsys.data.dataset import Dataset
from fedsys.data.images import Images
from fedsys.data.names import abridge

CLASSES_NAMED = 12


def describe_dataset(dataset: Dataset) -> Iterator[str]:
    """A few lines: the kind of sample, the counts, the classes, and how the reader chose."""
    counts = [f"{len(images):,} {name}" for name, images in _name_splits(dataset).items()]
    skipped = len(dataset.skipped) or "no"
    yield f"Read {_describe_sample(dataset.train)}: {', '.join(counts)}; {skipped} file(s) skipped."
    yield f"{len(dataset.classes)} classes: {abridge(dataset.classes, CLASSES_NAMED)}"
    if dataset.train.owners is not None and dataset.train:
        owners = np.unique(dataset.train.owners)
        yield f"{len(owners):,} owners: {abridge(owners)}"
    yield from dataset.remarks.notes


def tabulate_classes(dataset: Dataset) -> Iterator[str]:
    """A line for each class, with its samples in each split."""
    splits = _name_splits(dataset)
    counts = [np.bincount(each.labels, minlength=len(dataset.classes)) for each in splits.values()]
    yield "".join(f"{name:>12}" for name in splits) + "   class"
    for name, *numbers in zip(dataset.classes, *counts, strict=True):
        yield "".join(f"{number:12,}" for number in numbers) + f"   {name}"


def _name_splits(dataset: Dataset) -> dict[str, Images]:
    validation = {"validation": dataset.validation} if dataset.validation else {}
    return {"training": dataset.train, **validation, "test": dataset.test}


def _describe_sample(images: Images) -> str:
    match images.sample_shape:
        case (steps, channels):
            return f"time series of {steps} steps x {channels} channels"
        case (steps, channels, height, width):
            return f"event frames of {steps} steps x {channels} channels x {height} x {width}"
        case shape:
            return f"{'grey' if shape[2] == 1 else 'colour'} pictures of {shape[0]} x {shape[1]}"
