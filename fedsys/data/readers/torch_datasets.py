"""Any torch Dataset, read once into arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from fedsys.data.readers.arrays import read_arrays
from fedsys.data.readers.axes import MAX_CHANNELS, transpose
from fedsys.data.readers.base import AUTO, Request, Splits, replaceable
from fedsys.data.readers.pictures import Conversion, resize, resize_all
from fedsys.data.readers.recordings import Events, count_events, extract_events, settle_channels
from fedsys.errors import InputError
from fedsys.parts.randomness import seed_globals


@replaceable
@seed_globals()  # every process reads the data for itself, and all have to see the same
def read_torch(request: Request, make: Callable[[], Any]) -> Splits:
    """`make` gives one data set, or a dict with `train` and perhaps `test`."""
    given = make()
    datasets = dict(given) if isinstance(given, Mapping) else {"train": given}
    if (
        "train" not in datasets
        or datasets.keys() - {"train", "test"}
        or isinstance(given, tuple | None)
    ):
        raise InputError(
            f"{request.name}: torch_datasets() must return a Dataset, or a dict with the keys "
            "train and test."
        )
    names = _find_class_names(datasets["train"])
    for dataset in datasets.values():
        _check_not_random(dataset, request)
    items = {split: _iterate(dataset) for split, dataset in datasets.items()}
    # Each ImageFolder numbers the classes that it happens to have.
    if names and (own := _find_class_names(datasets.get("test"))) not in ([], names):
        names += [name for name in own if name not in names]
        items["test"] = ((x, names.index(own[y]), *owner) for x, y, *owner in items["test"])
    return read_items(request.name, items, request, names)


def _find_class_names(dataset: Any) -> list[str]:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    return [str(name) for name in names] if isinstance(names, list | tuple) else []


def read_items(
    source: str, splits: Mapping[str, Iterable[Any]], request: Request, names: Sequence[str]
) -> Splits:
    """Each item is a sample, its label, and perhaps its owner."""
    arrays = {}
    converted = {
        split: [
            _convert_item(item, f"{source}: {split} sample {n}", request)
            for n, item in enumerate(items)
        ]
        for split, items in splits.items()
    }
    if sounds := [x for items in converted.values() for x, *_ in items if isinstance(x, Mapping)]:
        request = settle_channels(sounds, request)._replace(axes="NTC")
    for split, items in converted.items():
        columns: tuple[list[Any], ...] = ([], [], [])
        for number, values in enumerate(items):
            where = f"{source}: {split} sample {number}"
            if isinstance(values[0], Mapping):
                values[0] = count_events(values[0], where, request, request.sensor_size).values
            if number and values[0].shape != columns[0][0].shape:
                raise InputError(
                    f"{where} has the shape {values[0].shape}, and the first has "
                    f"{columns[0][0].shape}. Give all one shape, and all colour or all grey."
                )
            for column, value in zip(columns, values, strict=False):
                column.append(value)
        for name, column in zip(("x", "y", "client"), columns, strict=True):
            if column or name != "client":
                arrays[f"{name}_{split}"] = np.array(column)
    # _convert_sample has put the axes of a picture in order, and has binned a recording.
    axes = "NHWC" if request.axes and "T" not in request.axes else request.axes
    if not axes and arrays["x_train"].ndim == 5 and arrays["x_train"].shape[2] <= MAX_CHANNELS:
        axes = "NTCHW"
    if "white_level" in request.remarks.heeded:  # these were PIL's pictures, and are now bytes
        request = request._replace(white_level=255)
    amended = request._replace(axes=axes, owner=request.owner and AUTO)
    return read_arrays(source, arrays, amended, names)


def _convert_item(item: Any, where: str, request: Request) -> list[Any]:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise InputError(f"{where} must be (sample, label) or (sample, label, owner).")
    return [_convert_sample(item[0], where, request), *map(np.asarray, item[1:])]


def _iterate(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset):
        return (dataset[number] for number in range(len(dataset)))  # type: ignore[index]
    return iter(dataset)


def _check_not_random(dataset: Any, request: Request) -> None:
    """A random transform would be drawn once, and never again."""
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return  # a stream may not start again
    firsts = [next(_iterate(dataset), None) for _ in range(8)]
    seen = {np.asarray(item[0]).tobytes() for item in firsts if isinstance(item, tuple | list)}
    if len(seen) > 1:
        request.doubt(
            f"{request.name} has a random transform, which would be drawn only once for each "
            "sample. Leave it out, and set train.flip, train.shift and their like."
        )


def _convert_sample(sample: Any, where: str, request: Request) -> np.ndarray | Events:
    """Sound stays as events, as only all of it tells the number of channels."""
    if isinstance(sample, Image.Image):
        request.heed("white_level")
        picture = Conversion(request.white_level).to_rgb(sample, where)
        return resize(picture, request.side)
    if isinstance(sample, Mapping) or getattr(getattr(sample, "dtype", None), "names", None):
        try:
            events = extract_events(sample)
        except ValueError as error:
            raise InputError(f"{where} cannot be read as events: {error}.") from None
        request.heed("sensor_size")
        if "y" not in events:
            return events
        return count_events(events, where, request, request.sensor_size or request.side).values
    values = np.asarray(sample.detach().cpu() if isinstance(sample, torch.Tensor) else sample)
    if request.axes and "T" in request.axes:
        return values
    if values.ndim == 3 or request.axes:
        return _convert_picture(values, where, request)
    return values


def _convert_picture(values: np.ndarray, where: str, request: Request) -> np.ndarray:
    """Bytes, or floats from 0 to 1 as ToTensor gives them, with the channels first or last."""
    axes = request.axes[1:] if request.axes else "CHW" if len(values) in (1, 3) else "HWC"
    if values.dtype.kind == "f":
        if not (values.min() >= 0 and values.max() <= 1):
            raise InputError(
                f"{where} has values from {values.min():.3g} to {values.max():.3g}, and a picture "
                "in floats runs from 0 to 1. Leave out Normalize."
            )
        values = (255 * values).round().astype(np.uint8)
    values = transpose(values, axes, "HWC")
    if values.dtype != np.uint8 or values.shape[2:] not in ((1,), (3,)):
        raise InputError(
            f"{where} is {values.dtype}, {values.shape}, and no picture of 1 or 3 channels. "
            "If it has a time axis, set data.axes."
        )
    return resize_all(values[None], request.side)[0]
