"""What is known of a data set before it is read: its card in datasets/."""

from functools import cache
from pathlib import Path

import yaml
from pydantic import Field

from fedsys.errors import InputError, unknown
from fedsys.parts.plugins import is_own
from fedsys.parts.settings import Settings
from fedsys.system.files import list_bundled


class Card(Settings):
    title: str
    source: str
    downloads: dict[str, str | None] = Field(default_factory=dict)
    """Each file's address, and its checksum where one is known, as in `sha256:DIGEST`."""
    layout: str
    image_size: int
    classes: int | tuple[str, ...]
    """Their names, or their number where they have none."""
    credit: str
    terms: str
    samples: str = ""
    """Those of a data set that is small enough to be built in."""

    @property
    def class_names(self) -> tuple[str, ...]:
        classes = self.classes
        return tuple(map(str, range(classes))) if isinstance(classes, int) else classes


@cache
def load_card(name: str) -> Card:
    name = "folder" if is_own(name) else name
    cards = list_bundled("datasets")
    if name not in cards:
        raise unknown("data.name", name, cards)
    return Card(**yaml.safe_load(cards[name].read_bytes()))


def explain_absence(name: str, path: Path, what: str = "images", hint: str = "") -> InputError:
    cause = f"data.path: {path} holds no {what} for data.name={name}. {hint}"
    return InputError(f"{cause.rstrip()} Its layout: {load_card(name).layout}")
