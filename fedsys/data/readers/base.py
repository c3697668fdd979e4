"""What a reader of data is asked for, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from unicodedata import normalize

from fedsys.data.images import Images, Targets
from fedsys.errors import InputError

AUTO = "auto"
"""As `data.owner`: wherever the data has its owners."""
OWNER_COLUMNS = ("client", "owner")
VERSION = 3
"""Of the rules by which data is read. A stored run keeps those that it began with."""
Step = TypeVar("Step", bound=Callable[..., Any])


class Unclear(InputError):
    """The data may be meant in another way. It ends the reading, also where one file shows it."""


@dataclass
class Remarks:
    """What a reader has to tell the user."""

    notes: list[str] = field(default_factory=list)
    """How it read the data."""
    warnings: list[str] = field(default_factory=list)
    """Its doubts, where the rules are not strict."""
    skipped: list[str] = field(default_factory=list)
    """Why each file that was left out could not be used."""
    settled: dict[str, float] = field(default_factory=dict)
    """The settings that it took from the data, by their config keys."""
    left_out: set[str] = field(default_factory=set)
    """The classes that the data has and `data.classes` has not."""
    heeded: set[str] = field(default_factory=set)
    """The settings that apply to data of this form."""


class Rules(NamedTuple):
    """How the data is read. Only a stored run has other rules than these."""

    number: int = VERSION
    """It keeps apart in the cache what different rules have decoded."""
    strict: bool = True
    """Whether a doubt about the data or its settings is an error."""
    allows_one_class: bool = False
    replacements: Mapping[Any, Any] = {}
    """What stands in for a `replaceable` step, or for a class."""

    def choose(self, usual: Step) -> Step:
        return self.replacements.get(usual, usual)


def replaceable(step: Step) -> Step:
    """Lets the rules put another function in place of a step that takes the request first."""

    @wraps(step)
    def run(request: "Request", *args: Any) -> Any:
        return request.rules.replacements.get(run, step)(request, *args)

    return cast(Step, run)


class Request(NamedTuple):
    """The data settings as a reader needs them. `Data` describes each."""

    name: str
    path: Path | None
    side: int
    classes: tuple[str, ...]
    remarks: Remarks
    rules: Rules
    targets: Targets
    ignore: tuple[str, ...] | None
    owner: str | None
    layout: str | None
    test_layout: str | None
    axes: str | None
    time_bins: int | None
    white_level: float | None
    mask_values: tuple[str, ...] | None
    mask_void: tuple[str, ...] | None
    missing_masks: str | None
    sensor_size: int | None
    repository: str | None
    subset: str | None
    columns: tuple[str, ...] | None
    target: str | tuple[str, ...] | None

    def require_path(self) -> Path:
        if self.path is None:
            raise InputError(f"data.name={self.name} downloads nothing. Set data.path.")
        return self.path

    def doubt(self, message: str) -> None:
        """Refuse a reading that is probably wrong. The message names the setting to settle it."""
        if self.rules.strict:
            raise Unclear(message)
        self.remarks.warnings.append(message)

    def heed(self, *settings: str) -> None:
        self.remarks.heeded.update(settings)

    def ignores(self, name: str) -> bool:
        """Whether `data.ignore` has this name, or any run of the parts of this path."""
        for pattern in self.ignore or ():
            path, parts = (normalize("NFC", f"/{text.strip('/')}/") for text in (name, pattern))
            if name and (parts in path or fnmatchcase(path, f"*{parts}*")):
                self.heed("ignore")
                return True
        return False


class Splits(NamedTuple):
    """What a reader finds."""

    train: Images
    test: Images
    classes: tuple[str, ...] = ()
    """Their names, where only the data has them."""
