"""Labelled samples: pictures, event frames or time series. They stay where they are, in a file
or a larger array, until a batch needs them."""

import math
import mmap
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.randomness import derive_seed, numpy_generator

CHUNK_BYTES = 1 << 22
Targets = Literal["classes", "labels", "numbers", "masks", "any"]
"""For a sample: a class, a row of 0 and 1, a row of numbers, a class for each pixel, any array."""
VOID = 255
"""In a mask, a pixel that has no class. It is left out of the loss and the scores."""


class Store:
    """An open file of equal rows. Every process that reads it shares the system's one copy."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: type[np.generic]) -> None:
        self.file = file
        self.shape = (-1, *shape)  # as an array's, of any length
        self.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        weakref.finalize(self, file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, *self.shape[1:]), self.dtype)
        count = int(rows.max()) + 1
        # A map that stayed open would keep every page that it has touched in this process.
        with mmap.mmap(self.file.fileno(), count * self.row_bytes, access=mmap.ACCESS_READ) as view:
            return np.frombuffer(view, self.dtype).reshape(self.shape)[rows]


@dataclass(frozen=True)
class Rows:
    """Some rows of a store or an array. Indexing chooses among them, and only `read` reads."""

    store: Store | np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.store.shape[1:])

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[index])

    def read(self) -> np.ndarray:
        return self.store[self.rows.reshape(-1)].reshape(*self.rows.shape, *self.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled, so the samples themselves are."""
        return np.asarray, (self.read(),)


class Pixels:
    """A field that may be given as mapped rows, and is an array when it is asked for."""

    def __get__(self, images: "Images | None", _: type | None = None) -> np.ndarray:
        if images is None:
            raise AttributeError("pixels")  # which tells dataclass that the field has no default
        if isinstance(images.stored, Rows):
            self.__set__(images, images.stored.read())
        return np.asanyarray(images.stored)

    def __set__(self, images: "Images", pixels: np.ndarray | Rows) -> None:
        vars(images)["_stored"] = pixels


@dataclass(frozen=True)
class Images:
    """Samples with their targets: pictures, event frames, time series or rows.

    For example:

        >>> import numpy as np
        >>> images = Images(np.zeros((6, 8, 8, 3), np.uint8), np.arange(6) % 2)
        >>> inputs, labels = images[:4].tensors()
        >>> inputs.shape, labels.tolist()
        (torch.Size([4, 3, 8, 8]), [0, 1, 0, 1])
    """

    pixels: Pixels = Pixels()
    """N x H x W x C, uint8; or N x T x C x H x W event frames; or N x T x C time series;
    or N x F rows, with NaN for a gap.

    Asking for it brings all N into memory. Choose a batch first, as in `images[:8].pixels`.
    """
    labels: np.ndarray = field()  # type: ignore[misc]  # mypy takes Pixels() for a default
    """The targets. Classes are a row of integers, and any others have more axes."""
    tracks: np.ndarray | None = None
    """Images with one label and one track show the same object, and are never split up."""
    owners: np.ndarray | None = None
    """Whose each sample is, where the data was read by owner."""
    keys: np.ndarray | None = None
    """A hash of each file's path, which then decides its side of every split."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def stored(self) -> np.ndarray | Rows:
        return vars(self)["_stored"]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.stored.shape[1:]

    @property
    def strata(self) -> np.ndarray:
        """What a split keeps in proportion: each sample's class, or else 0."""
        return self.labels if self.labels.ndim == 1 else np.zeros(len(self), np.int64)

    @cached_property
    def shares(self) -> dict[str, list[np.ndarray]]:
        """Each way in which they have been dealt, as that takes seconds for many clients."""
        return {}

    @property
    def are_pictures(self) -> bool:
        return len(self.sample_shape) == 3

    @property
    def are_tokens(self) -> bool:
        return len(self.sample_shape) == 1 and self[:0].pixels.dtype == np.int64

    def __getitem__(self, index: np.ndarray | slice | int) -> Self:
        index = np.array([index]) if isinstance(index, int) else index
        columns = (self.tracks, self.owners, self.keys)
        optional = (None if column is None else column[index] for column in columns)
        return type(self)(self.stored[index], self.labels[index], *optional)

    def replace(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, which would bring all the pixels into memory."""
        return replace(self, **{"pixels": self.stored, **fields})

    def view(self, index: np.ndarray) -> Self:
        """As `self[index]`, but no pixels are copied until they are asked for."""
        if isinstance(self.stored, Rows):
            return self[index]
        return self.replace(pixels=Rows(self.stored, np.arange(len(self))))[index]

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> Self:
        labels = np.concatenate([part.labels for part in parts])
        known = [part.owners for part in parts if part.owners is not None]
        owners = np.concatenate(known) if len(known) == len(parts) else None
        mapped = [part.stored for part in parts if isinstance(part.stored, Rows)]
        if len(mapped) == len(parts) and all(rows.store is mapped[0].store for rows in mapped):
            rows = Rows(mapped[0].store, np.concatenate([each.rows for each in mapped]))
            return cls(rows, labels, owners=owners)
        return cls(np.concatenate([part.pixels for part in parts]), labels, owners=owners)

    def chunks(self) -> Iterator[np.ndarray]:
        """All the pixels in order, a few megabytes at a time."""
        step = max(1, CHUNK_BYTES // int(np.prod(self.sample_shape)))
        for start in range(0, len(self), step):
            yield self[start : start + step].pixels

    def tensors(self, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
        """Images as a network takes them, and their labels."""
        return to_input(self.pixels, device), _upload(self.labels, device)

    def subsampled(self, count: int | None) -> Self:
        """At most `count` images, spread evenly."""
        if count is None or count >= len(self):
            return self
        return self[np.linspace(0, len(self) - 1, count).round().astype(int)]

    def split(self, share: float, *key: int | str) -> tuple[Self, Self]:
        """What is left, and `share` of each class. Every class keeps at least one track."""
        if self.keys is None:
            held = self._draw_held(share, numpy_generator(*key))
        else:
            held = _hold_by_key(self.keys, self.strata, share, derive_seed(*key))
        return self[~held], self[held]

    def _draw_held(self, share: float, rng: np.random.Generator) -> np.ndarray:
        tracks = np.arange(len(self)) if self.tracks is None else self.tracks
        held = np.zeros(len(self), bool)
        for label in np.unique(self.strata):
            members = self.strata == label
            candidates = rng.permutation(np.unique(tracks[members]))
            count = min(round(share * len(candidates)), len(candidates) - 1)
            held |= members & np.isin(tracks, candidates[:count])
        return held


def _hold_by_key(keys: np.ndarray, labels: np.ndarray, share: float, salt: int) -> np.ndarray:
    """Each sample's own key decides, so that no sample changes sides when others are added."""
    # Multiplying by an odd number scrambles the keys, and so each salt makes a split of its own.
    draws = (keys * np.uint64(2 * salt + 1)) / 2.0**64
    free = np.ones(len(keys), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        free[members[draws[members].argmax()]] = False  # so that every class is trained on
    held = free & (draws < share)
    if share and free.any():  # a handful of files has to hold out something too
        held[np.flatnonzero(free)[draws[free].argmin()]] = True
    return held


def add_salt_and_pepper(images: Images, share: float, rng: np.random.Generator) -> Images:
    """Turn `share` of each image's pixels black or white, with even odds."""
    if not share:
        return images
    height, width, channels = images.sample_shape
    hits = round(share * height * width)
    pixels = images[:].pixels.reshape(len(images), height * width, channels).copy()
    for image in pixels:
        image[rng.choice(len(image), hits, replace=False)] = 255 * rng.integers(2, size=(hits, 1))
    return images.replace(pixels=pixels.reshape(-1, height, width, channels))


def to_input(pixels: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """N x H x W x C bytes as N x C x H x W floats in [0, 1]. Samples in time stay as they are."""
    if pixels.ndim == 2 and pixels.dtype == np.int64:  # token ids
        return _upload(pixels, device)
    if pixels.ndim != 4:
        return _upload(pixels.astype(np.float32), device)
    return _upload(pixels, device).permute(0, 3, 1, 2) / 255


def _upload(values: np.ndarray, device: torch.device | str) -> Tensor:
    """Without waiting for what a GPU has yet to do."""
    return torch.tensor(values).to(device, non_blocking=True)
