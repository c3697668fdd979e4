"""What is known of a data set before it is read: its card in datasets/."""

from functools import cache

import yaml

from fedsys.bundled import bundled
from fedsys.errors import unknown
from fedsys.settings import Settings


class Card(Settings):
    title: str
    source: str
    downloads: tuple[str, ...] = ()
    layout: str
    image_size: int
    classes: int | tuple[str, ...]
    """Their names, or their number where they have none."""
    credit: str
    terms: str

    @property
    def class_names(self) -> tuple[str, ...]:
        classes = self.classes
        return tuple(map(str, range(classes))) if isinstance(classes, int) else classes


@cache
def card(name: str) -> Card:
    cards = bundled("datasets")
    if name not in cards:
        raise unknown("data.name", name, cards)
    return Card(**yaml.safe_load(cards[name].read_bytes()))
