"""What a reader of data is asked for, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedsys.data.images import Images
from fedsys.errors import InputError

AUTO = "auto"
"""As `data.owner`: wherever the data has its owners."""


@dataclass
class Remarks:
    """What a reader has to tell the user."""

    notes: list[str] = field(default_factory=list)
    """How it read the data."""
    warnings: list[str] = field(default_factory=list)
    """Where the data could have been meant otherwise."""
    skipped: list[str] = field(default_factory=list)
    """Why each file that was left out could not be used."""
    settled: dict[str, float] = field(default_factory=dict)
    """The settings that it took from the data, by their config keys."""


class Request(NamedTuple):
    """The data settings as a reader needs them. `Data` describes each."""

    name: str
    path: Path | None
    side: int
    classes: tuple[str, ...]
    remarks: Remarks
    as_released: bool
    """Whether to read as the first release did."""
    owner: str | None
    layout: str | None
    test_layout: str | None
    axes: str | None
    time_bins: int | None
    white_level: float | None
    sensor_size: int | None
    repository: str | None
    subset: str | None
    columns: tuple[str, str] | None

    def needed_path(self) -> Path:
        if self.path is None:
            raise InputError(f"data.name={self.name} downloads nothing. Set data.path.")
        return self.path


class Splits(NamedTuple):
    """What a reader finds."""

    train: Images
    test: Images
    classes: tuple[str, ...] = ()
    """Their names, where only the data has them."""
