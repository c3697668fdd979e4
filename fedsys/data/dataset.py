"""From the data settings to training, validation and test images."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from fedsys.data.arrays import from_arrays, read_npz
from fedsys.data.cards import card
from fedsys.data.corruptions import salt_and_pepper
from fedsys.data.folders import same
from fedsys.data.images import Images, Request, Splits
from fedsys.data.sources import SOURCES
from fedsys.errors import InputError
from fedsys.plugins import is_own
from fedsys.randomness import numpy_generator
from fedsys.settings import Settings, Share

MAX_CLASSES = 1000
ClassNames = Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_CLASSES)]


class Dataset(NamedTuple):
    train: Images
    validation: Images
    test: Images
    classes: tuple[str, ...]
    skipped: tuple[str, ...] = ()

    def fingerprint(self) -> str:
        digest = sha256(ascii(self.classes).encode())
        for images in (self.train, self.validation, self.test):
            digest.update(np.ascontiguousarray(images.pixels).data)
            digest.update(np.ascontiguousarray(images.labels).data)
        return digest.hexdigest()


class Data(Settings):
    name: str = "digits"
    """A data set with a card in datasets/, `folder` for your own pictures, or `module:Class`."""
    path: Path | None = None
    """A file or folder in a layout that the card names. Without it, the data is downloaded."""
    classes: ClassNames | None = None
    """The classes of `folder`, in the order of their labels. By default its folders, sorted."""
    image_size: int | None = Field(None, ge=4, le=1024)
    """The side to which images are resized. By default the card's."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The share of each class that the server holds out of the training images."""
    train_noise: Share = 0.0
    """The share of pixels under salt-and-pepper noise in the training images."""
    test_noise: Share = 0.0
    """The same, in the validation and test images."""

    @field_validator("name")
    @classmethod
    def _has_a_card(cls, name: str) -> str:
        card(name)
        return name

    @field_validator("classes")
    @classmethod
    def _differ(cls, classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if classes and len(set(map(same, classes))) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    def idle(self) -> dict[str, str]:
        return {"classes": "name"} if card(self.name).class_names else {}

    @property
    def class_names(self) -> tuple[str, ...]:
        """Empty if only the data can tell."""
        return card(self.name).class_names or self.classes or ()

    def load(self, seed: int, unsplit: Literal["split", "train", "test"] = "split") -> Dataset:
        """Data that names no test set has a fifth split off, or is all of the kind `unsplit`."""
        train, test, skipped, classes = self._read()
        classes = self._checked_classes(classes, [*train.labels, *test.labels])
        if train.pixels.shape[1:] != test.pixels.shape[1:]:
            raise InputError(f"{self.path} mixes grey and colour, or frame sizes. Save all alike.")
        if train.are_frames and (self.train_noise or self.test_noise):
            raise InputError(
                "Salt-and-pepper noise is for pictures, not event frames. Set it to 0."
            )

        # Not keyed by the seed: runs with different seeds are scored on the same images.
        if not test and unsplit == "split":
            train, test = train.split(0.2, "test")
        train, validation = train.split(self.validation, "validation")
        if self.validation and not validation:
            raise InputError(f"data.validation={self.validation} holds out no image. Raise it.")
        if not test and unsplit == "test":
            train, test = test, train

        rng = numpy_generator(seed, "salt and pepper")
        return Dataset(
            test=salt_and_pepper(test, self.test_noise, rng),
            validation=salt_and_pepper(validation, self.test_noise, rng),
            train=salt_and_pepper(train, self.train_noise, rng),
            classes=classes,
            skipped=skipped,
        )

    def arrays(self) -> Mapping[str, np.ndarray] | None:
        """For a data set of your own to override: the arrays that an .npz would hold."""
        return None

    def _read(self) -> Splits:
        side = self.image_size or card(self.name).image_size
        try:
            if self.path:
                self.path.stat()
            if (arrays := self.arrays()) is not None:
                return from_arrays(self.name, arrays, side)
            if is_own(self.name):
                raise InputError(f"{self.name} has to define arrays. See docs/extending.md.")
            if self.path and self.path.suffix.lower() == ".npz":
                return read_npz(self.path, side)
            return SOURCES[self.name](Request(self.name, self.path, side, self.class_names))
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or self.path}: {error.strerror or error}. "
                "Check data.path."
            ) from None

    def _checked_classes(self, found: tuple[str, ...], labels: list[int]) -> tuple[str, ...]:
        if not labels:
            raise InputError(f"{self.path} has no folder of any of data.classes. Check both.")
        numbered = tuple(map(str, range(min(max(labels) + 1, MAX_CLASSES))))
        classes = self.class_names or found or numbered
        if min(labels) < 0 or max(labels) >= len(classes):
            raise InputError(
                f"{self.path} has labels from {min(labels)} to {max(labels)}, but "
                f"{self.name} has {len(classes)} classes. Check data.name and data.path."
            )
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"{self.path} has {len(classes)} class(es), and needs 2 to {MAX_CLASSES}: "
                "a folder for each. Check data.path, or set data.classes."
            )
        return classes
