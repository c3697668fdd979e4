"""From the data settings to training, validation and test images."""

from pathlib import Path
from typing import NamedTuple

from pydantic import Field, field_validator

from fedsys.data.arrays import read_npz
from fedsys.data.cards import card
from fedsys.data.corruptions import salt_and_pepper
from fedsys.data.images import Images, Splits
from fedsys.data.sources import SOURCES
from fedsys.errors import InputError
from fedsys.randomness import numpy_generator
from fedsys.settings import Settings, Share


class Dataset(NamedTuple):
    train: Images
    validation: Images
    test: Images
    classes: tuple[str, ...]
    skipped: tuple[str, ...]


class Data(Settings):
    name: str = "digits"
    """A data set with a card in datasets/."""
    path: Path | None = None
    """A file or folder in a layout that the card names. Without it, the data is downloaded."""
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

    def load(self, seed: int) -> Dataset:
        classes = card(self.name).class_names
        train, test, skipped = self._read()
        for labels in (train.labels, test.labels):
            if len(labels) and (labels.min() < 0 or labels.max() >= len(classes)):
                raise InputError(
                    f"{self.path} has labels from {labels.min()} to {labels.max()}, but "
                    f"{self.name} has {len(classes)} classes. Check data.name and data.path."
                )
        if train.pixels.shape[1:] != test.pixels.shape[1:]:
            raise InputError(f"{self.path} mixes grey and colour. Save both splits the same way.")
        # Not keyed by the seed: runs with different seeds are scored on the same images.
        train, validation = train.split(self.validation, "validation")
        if self.validation and not validation:
            raise InputError(f"data.validation={self.validation} holds out no image. Raise it.")
        rng = numpy_generator(seed, "salt and pepper")
        return Dataset(
            test=salt_and_pepper(test, self.test_noise, rng),
            validation=salt_and_pepper(validation, self.test_noise, rng),
            train=salt_and_pepper(train, self.train_noise, rng),
            classes=classes,
            skipped=skipped,
        )

    def _read(self) -> Splits:
        side = self.image_size or card(self.name).image_size
        try:
            if self.path:
                self.path.stat()
            if self.path and self.path.suffix.lower() == ".npz":
                return read_npz(self.path, side)
            return SOURCES[self.name](self.path, side)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or self.path}: {error.strerror or error}. "
                "Check data.path."
            ) from None
