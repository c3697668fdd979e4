"""Labelled images in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import InputError
from fedsys.randomness import numpy_generator


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    """N x H x W x C, uint8; or N x T x C x H x W frames from an event camera."""
    labels: np.ndarray
    tracks: np.ndarray | None = None
    """Images with one label and one track show the same object, and are never split up."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_frames(self) -> bool:
        return self.pixels.ndim == 5

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        tracks = None if self.tracks is None else self.tracks[index]
        return type(self)(self.pixels[index], self.labels[index], tracks)

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> Self:
        pixels = np.concatenate([part.pixels for part in parts])
        return cls(pixels, np.concatenate([part.labels for part in parts]))

    def tensors(self, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
        """Images as a network takes them, and their labels."""
        return as_input(self.pixels, device), torch.tensor(self.labels, device=device)

    def subsampled(self, count: int | None) -> Self:
        """At most `count` images, spread evenly."""
        if count is None or count >= len(self):
            return self
        return self[np.linspace(0, len(self) - 1, count).round().astype(int)]

    thinned = subsampled  # its name in the first release

    def split(self, share: float, *key: int | str) -> tuple[Self, Self]:
        """What is left, and `share` of each class. Every class keeps at least one track."""
        rng = numpy_generator(*key)
        tracks = np.arange(len(self)) if self.tracks is None else self.tracks
        held = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = self.labels == label
            candidates = rng.permutation(np.unique(tracks[members]))
            count = min(round(share * len(candidates)), len(candidates) - 1)
            held |= members & np.isin(tracks, candidates[:count])
        return self[~held], self[held]


class Request(NamedTuple):
    """What a reader is asked for."""

    name: str
    path: Path | None
    side: int
    classes: tuple[str, ...]

    def needed_path(self) -> Path:
        if self.path is None:
            raise InputError(f"data.name={self.name} downloads nothing. Set data.path.")
        return self.path


class Splits(NamedTuple):
    """What a reader finds."""

    train: Images
    test: Images
    skipped: tuple[str, ...] = ()
    """Why each file that was left out could not be used."""
    classes: tuple[str, ...] = ()
    """Their names, where only the data has them."""


def as_input(pixels: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """N x H x W x C bytes as N x C x H x W floats in [0, 1]. Event frames stay as they are."""
    if pixels.ndim == 5:
        return torch.tensor(pixels.astype(np.float32), device=device)
    return torch.tensor(pixels, device=device).permute(0, 3, 1, 2) / 255
