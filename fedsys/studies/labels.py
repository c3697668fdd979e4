"""Short names for settings, by what sets them apart."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fedsys.experiment.config import FlatConfig


def label_of(choices: Mapping[str, Any]) -> str:
    """A name speaks for itself, as in "topk, strategy.kappa=0.1"."""
    return ", ".join(_word(key, value) for key, value in choices.items())


def differing(configs: Sequence[FlatConfig]) -> list[str]:
    """The keys that have more than one value, among the configs that have them."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({str(c[key]) for c in configs if key in c}) > 1]


def told_apart(configs: Sequence[FlatConfig]) -> list[str]:
    """A label for each config. Equal configs get equal labels."""
    keys = differing(configs)
    return [label_of({key: config[key] for key in keys if key in config}) for config in configs]


def typed(text: str) -> str | float:
    """A number as a number, so that a column sorts and plots as one."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _word(key: str, value: Any) -> str:
    if key == "variant" or key.endswith((".name", ".kind")):
        return f"no {key.split('.')[0]}" if key != "variant" and value == "none" else str(value)
    return f"{key}={value}"
