"""From the data settings to training, validation and test images, and what was read in words."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from inspect import get_annotations
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from fedsys.data.images import Images, Targets, add_salt_and_pepper
from fedsys.data.names import abridge, fold_case
from fedsys.data.older import RULES
from fedsys.data.readers.arrays import read_arrays
from fedsys.data.readers.axes import find_order
from fedsys.data.readers.base import AUTO, Remarks, Request, Rules, Splits
from fedsys.data.readers.cards import load_card
from fedsys.data.readers.labels import put_alarm_last
from fedsys.data.readers.recordings import MAX_SENSOR
from fedsys.data.readers.sheet import Columns
from fedsys.data.readers.sources import read_source
from fedsys.data.readers.torch_datasets import read_torch
from fedsys.data.readers.tree import parse_levels
from fedsys.errors import InputError
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import Settings, Share
from fedsys.system.plugins import is_own

MAX_CLASSES = 1000
MAX_STEPS = 1000
MIN_SIDE = 4
ClassNames = Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_CLASSES)]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Unsplit = Literal["split", "train", "test"]
FORM_SETTINGS = ["layout", "test_layout", "ignore", "columns", "subset", "owner"]
FORM_SETTINGS += ["axes", "time_bins", "sensor_size", "white_level"]
FORM_SETTINGS += ["target", "mask_values", "mask_void", "missing_masks"]
"""Each applies to some forms of data only."""
CLASSES_NAMED = 12


class Dataset(NamedTuple):
    """A run's samples, as `Data.load` splits them, and the names of their classes.

    For example:

        >>> from fedsys.data import Data
        >>> dataset = Data(name="digits").load(seed=0)
        >>> len(dataset.train), len(dataset.validation), dataset.classes[:3]
        (1438, 0, ('0', '1', '2'))
    """

    train: Images
    validation: Images
    test: Images
    classes: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    remarks: Remarks = Remarks()
    """What its reader has to say."""
    targets: Targets = "classes"
    """Unless they are classes, `classes` names the labels or the numbers."""
    columns: Columns = ()
    """Those of a table, from which a row's features come."""
    sums: np.ndarray | None = None
    """What real devices have shared of their training samples, for the model's scaling."""

    def fingerprint(self) -> str:
        digest = sha256(ascii(self.classes + self.columns).encode())
        for images in (self.train, self.validation, self.test):
            for pixels in images.chunks():
                digest.update(np.ascontiguousarray(pixels).data)
            digest.update(np.ascontiguousarray(images.labels).data)
            if images.owners is not None:
                digest.update(ascii(images.owners.tolist()).encode())
        return digest.hexdigest()


class Data(Settings):
    """What the keys `data.*` choose. A subclass defines `arrays` or `torch_datasets`.

    For example:

        >>> dataset = Data(name="digits", validation=0.1).load(seed=0)
        >>> len(dataset.test), len(dataset.classes)
        (359, 10)
    """

    name: str = "digits"
    """A data set with a card in datasets/, `folder` or `table` for your own, or `module:Class`."""
    path: Path | None = None
    """A file or folder in a layout that the card names. Without it, the data is downloaded."""
    classes: ClassNames | None = None
    """The classes, in the order of their labels. By default the data's, sorted, an alarm last."""
    image_size: int | None = Field(None, ge=MIN_SIDE, le=1024)
    """The side to which images are resized. By default the card's."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The share of each class that the server holds out of the training images."""
    train_noise: Share = 0.0
    """The share of pixels under salt-and-pepper noise in the training images."""
    test_noise: Share = 0.0
    """The same, in the validation and test images."""
    layout: str | None = None
    """What each level of folders is, as in `split/owner/class`. By default the tree tells."""
    test_layout: str | None = None
    """The same for the test set, where it lies apart, as in `fold-5/class`."""
    ignore: tuple[Name, ...] | None = None
    """Folders, files, labels, splits or arrays that are left out. A `*` stands for anything."""
    owner: str | None = None
    """The column or array that names each sample's owner. A natural partition sets `auto`."""
    test_owners: tuple[Name, ...] | None = None
    """Owners who are never trained on. All their samples, and no others, are the test set."""
    axes: str | None = None
    """The axes of an array, as in `NCHW`, `NTC`, or `NL` for tokens. By default its shape tells."""
    time_bins: int | None = Field(None, ge=1, le=MAX_STEPS)
    """The time steps into which samples are summed. By default 10 for raw recordings."""
    sensor_size: int | None = Field(None, ge=1, le=MAX_SENSOR)
    """For raw recordings, the sensor's longer side or its channels. By default the events tell."""
    white_level: PositiveFloat | None = None
    """The value of white in pictures of 16 or 32 bits, or in arrays. By default files tell."""
    mask_values: Annotated[tuple[Name, ...], Field(min_length=2)] | None = None
    """Each class's number or colour in the masks, the background first, as in `[0,128,255]`."""
    mask_void: tuple[Name, ...] | None = None
    """The numbers or colours of pixels that have no class, and are left out."""
    missing_masks: Literal["skip", "empty"] | None = None
    """Whether a picture without a mask is skipped, or is all background."""
    repository: str | None = None
    """For `huggingface`, the name of a data set on the Hub."""
    subset: str | None = None
    """For `huggingface`, the name of one of a data set's configurations."""
    columns: Annotated[tuple[Name, ...], Field(min_length=2)] | None = None
    """A table's column of samples, then that of labels or one for each class. Names may tell."""
    target: Name | tuple[Name, ...] | None = None
    """The column or columns of a table that hold what is to be predicted."""
    reader_version: Literal[1, 2, 3] = 3
    """The rules by which the data is read. A run from an earlier release keeps its own."""

    @field_validator("name")
    @classmethod
    def _check_card(cls, name: str) -> str:
        load_card(name)
        return name

    @field_validator("ignore", mode="before")
    @classmethod
    def _wrap_lone_name(cls, names: Any) -> Any:
        is_ours = cls.model_fields["ignore"].annotation == Data.model_fields["ignore"].annotation
        return [names] if is_ours and isinstance(names, str) else names

    @field_validator("mask_void", mode="before")
    @classmethod
    def _wrap_lone_value(cls, values: Any) -> Any:
        return [values] if isinstance(values, str | int) else values

    @field_validator("classes")
    @classmethod
    def _check_distinct(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes and len(set(map(fold_case, classes))) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        checks = {"layout": parse_levels, "test_layout": parse_levels, "axes": find_order}
        for name, check in checks.items():
            try:
                if value := self._get_setting(name):
                    check(value)
            except ValueError as error:
                raise InputError(f"data.{name} cannot be {value!r:.80}: {error}.") from None
        if self._get_setting("test_layout") and not self._get_setting("layout"):
            raise InputError("data.test_layout needs data.layout, which finds the training set.")
        return self

    def _get_setting(self, name: str) -> Any:
        """None where a user's own class has a field of that name, with a meaning of its own."""
        own_classes = (kind for kind in type(self).__mro__ if kind is not Data)
        taken = any(name in get_annotations(kind) for kind in own_classes)
        return None if taken else getattr(self, name)

    def idle(self) -> dict[str, str]:
        idle = ["classes"] if load_card(self.name).class_names else []
        if self.name != "huggingface" and not is_own(self.name):
            idle += ["repository", "subset"]
        return dict.fromkeys(idle, "name")

    def without_effect(self, dataset: Dataset) -> list[str]:
        """The settings that are given, and that do not apply to data of this form."""
        heeded = set(dataset.remarks.heeded)
        if self.owner == AUTO or any(part.owners is not None for part in dataset[:3]):
            heeded.add("owner")
        if is_own(self.name):  # its own code may read these
            heeded |= {"ignore", "columns", "subset", "owner", "sensor_size", "white_level"}
        return [name for name in FORM_SETTINGS if self._get_setting(name) and name not in heeded]

    @property
    def rules(self) -> Rules:
        return RULES.get(self.reader_version, Rules())

    @property
    def class_names(self) -> tuple[str, ...]:
        """Empty if only the data can tell."""
        return load_card(self.name).class_names or self.classes or ()

    def load(self, seed: int, unsplit: Unsplit = "split", targets: Targets = "classes") -> Dataset:
        """Data that names no test set has a fifth split off, or is all of the kind `unsplit`."""
        request = self._make_request(targets)
        return self._split(self._read(request), request, seed, unsplit)

    def _split(self, read: Splits, request: Request, seed: int, unsplit: Unsplit) -> Dataset:
        remarks, targets = request.remarks, request.targets
        train, test, classes = read
        has_classes = train.labels.ndim == 1
        if has_classes and targets not in ("classes", "any"):
            raise InputError(
                f"{self.path or self.name} has a class for each sample, and task.name needs "
                f"{targets}. Set task.name=classification, or see docs/tasks.md."
            )
        if has_classes:
            classes = self._settle_classes(classes, np.concatenate([train.labels, test.labels]))
            train, test, classes = put_alarm_last(request, Splits(train, test, classes))
        self._check_samples(train, test)
        if unseen := self._get_setting("test_owners"):
            train, test = _hold_out_owners(train, test, unseen)
            remarks.notes.append(f"The test set is all that {abridge(unseen)} holds.")
        if has_classes:
            self._check_test_classes(train, test, classes, request)

        # Not keyed by the seed: runs with different seeds are scored on the same images.
        if not test and unsplit == "split":
            train, test = train.split(0.2, "test")
            how = "about a fifth of the files" if train.keys is not None else "a fifth"
            how += " of each class" * (train.keys is None and has_classes)
            remarks.notes.append(f"The data has no labelled test set, so {how} is held out as one.")
        train, validation = train.split(self.validation, "validation")
        if self.validation and not validation:
            raise InputError(f"data.validation={self.validation} holds out no image. Raise it.")
        if not test and unsplit == "test":
            train, test = test, train

        rng = numpy_generator(seed, "salt and pepper")
        return Dataset(
            test=add_salt_and_pepper(test, self.test_noise, rng),
            validation=add_salt_and_pepper(validation, self.test_noise, rng),
            train=add_salt_and_pepper(train, self.train_noise, rng),
            classes=classes,
            skipped=tuple(remarks.skipped),
            remarks=remarks,
            targets=targets,
        )

    def arrays(self) -> Mapping[str, np.ndarray] | None:
        """For a data set of your own to override: the arrays that an .npz would hold."""
        return None

    def torch_datasets(self) -> Any:
        """Or override this: a torch Dataset, or a dict of two under `train` and `test`."""
        return None

    def _make_request(self, targets: Targets) -> Request:
        given = ("name", "path", "side", "classes", "remarks", "rules", "targets")
        return Request(
            name=self.name,
            path=self.path,
            side=self.image_size or load_card(self.name).image_size,
            classes=self.class_names,
            remarks=Remarks(),
            rules=self.rules,
            targets=targets,
            **{name: self._get_setting(name) for name in Request._fields if name not in given},
        )

    def _read(self, request: Request) -> Splits:
        try:
            if self.path:
                self.path.stat()
            arrays = self.arrays()
            if arrays is not None:
                return read_arrays(self.name, arrays, request)
            if type(self).torch_datasets is not Data.torch_datasets:
                return read_torch(request, self.torch_datasets)
            if is_own(self.name):
                raise InputError(
                    f"{self.name} has to define arrays or torch_datasets. See docs/extending.md."
                )
            return read_source(request)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or self.path}: {error.strerror or error}. "
                "Check data.path."
            ) from None

    def _check_samples(self, train: Images, test: Images) -> None:
        if train.sample_shape != test.sample_shape:
            raise InputError(f"{self.path} mixes grey and colour, or frame sizes. Save all alike.")
        if train.are_pictures:
            return
        if self.train_noise or self.test_noise:
            raise InputError(
                "Salt-and-pepper noise is for pictures, not events, series or rows. Set it to 0."
            )
        if len(train.sample_shape) > 1 and train.sample_shape[0] > MAX_STEPS:
            raise InputError(
                f"The samples have {train.sample_shape[0]:,} time steps, and a network takes up to "
                f"{MAX_STEPS:,}. Set data.time_bins."
            )

    def _check_test_classes(
        self, train: Images, test: Images, classes: tuple[str, ...], request: Request
    ) -> None:
        trained, tested = set(train.labels.tolist()), set(test.labels.tolist())
        if not trained or tested <= trained:
            return
        untrained = abridge(classes[label] for label in sorted(tested - trained))
        problem = f"The test set has classes that the training set lacks: {untrained}."
        if self.class_names:
            request.remarks.notes.append(problem)
        else:
            request.doubt(
                f"{problem} Give each class one name in both, or set data.layout. If they are "
                "meant to differ, list all of them in data.classes."
            )

    def _settle_classes(self, found: tuple[str, ...], labels: np.ndarray) -> tuple[str, ...]:
        if not len(labels):
            raise InputError(f"{self.path} has no folder of any of data.classes. Check both.")
        numbered = tuple(map(str, range(min(labels.max() + 1, MAX_CLASSES))))
        classes = self.class_names or found or numbered
        if labels.min() < 0 or labels.max() >= len(classes):
            raise InputError(
                f"{self.path} has labels from {labels.min()} to {labels.max()}, but "
                f"{self.name} has {len(classes)} classes. Check data.name and data.path."
            )
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"{self.path} has {len(classes)} class(es), and needs 2 to {MAX_CLASSES}: "
                "a folder or a label in a table for each. Check data.path, or set data.classes."
            )
        return classes


def _hold_out_owners(train: Images, test: Images, unseen: tuple[str, ...]) -> tuple[Images, Images]:
    """The training samples of all the other owners, and every sample of these."""
    everything = Images.joined([train, test]) if test else train
    if everything.owners is None:
        raise InputError(
            "data.test_owners needs each sample's owner. Name their column or array in "
            "data.owner, or set data.test_owners=null."
        )
    owners = everything.owners.astype(str)
    known = {fold_case(owner): owner for owner in np.unique(owners).tolist()}
    names = abridge(known.values())
    for name in unseen:
        if fold_case(name) not in known:
            raise InputError(f"data.test_owners: no owner is called {name!r}. There are {names}.")
    held = np.isin(owners, [known[fold_case(name)] for name in unseen])
    if held[: len(train)].all():
        raise InputError("data.test_owners leaves nobody's samples to train on. Name fewer.")
    return train[~held[: len(train)]], everything[held]


def describe_dataset(dataset: Dataset) -> Iterator[str]:
    """A few lines: the kind of sample, the counts, the classes, and how the reader chose."""
    counts = [f"{len(images):,} {name}" for name, images in _name_splits(dataset).items()]
    skipped = len(dataset.skipped) or "no"
    yield f"Read {_describe_sample(dataset.train)}: {', '.join(counts)}; {skipped} file(s) skipped."
    kind = {"labels": "labels", "numbers": "target(s)", "any": "output(s)"}.get(dataset.targets)
    yield f"{len(dataset.classes)} {kind or 'classes'}: {abridge(dataset.classes, CLASSES_NAMED)}"
    if dataset.train.owners is not None and dataset.train:
        owners = np.unique(dataset.train.owners)
        yield f"{len(owners):,} owners: {abridge(owners)}"
    yield from dataset.remarks.notes


def tabulate_classes(dataset: Dataset) -> Iterator[str]:
    """A line for each class, with its samples in each split."""
    splits = _name_splits(dataset)
    if dataset.train.labels.ndim > 1:
        return
    counts = [np.bincount(each.labels, minlength=len(dataset.classes)) for each in splits.values()]
    yield "".join(f"{name:>12}" for name in splits) + "   class"
    for name, *numbers in zip(dataset.classes, *counts, strict=True):
        yield "".join(f"{number:12,}" for number in numbers) + f"   {name}"


def _name_splits(dataset: Dataset) -> dict[str, Images]:
    validation = {"validation": dataset.validation} if dataset.validation else {}
    return {"training": dataset.train, **validation, "test": dataset.test}


def _describe_sample(images: Images) -> str:
    match images.sample_shape:
        case (length,) if images.are_tokens:
            return f"rows of {length} tokens"
        case (features,):
            return f"rows of {features:,} features"
        case (steps, channels):
            return f"time series of {steps} steps x {channels} channels"
        case (steps, channels, height, width):
            return f"event frames of {steps} steps x {channels} channels x {height} x {width}"
        case shape:
            return f"{'grey' if shape[2] == 1 else 'colour'} pictures of {shape[0]} x {shape[1]}"
