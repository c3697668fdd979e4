"""Completes a saved config with the settings that were added after it was written."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, parse_yaml, to_layer
from fedsys.experiment.registry import SECTIONS, Section
from fedsys.runs.folder import config_text


def with_defaults(config: FlatConfig) -> FlatConfig:
    """The config, as text, with each key that it lacks and that is read. It imports no plug-in."""
    defaults = {}
    for title, section in SECTIONS.items():
        prefix = f"{title}."
        given = {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
        if given or title != "encoder":  # only spiking models have one
            with suppress(ValidationError, InputError):  # it was edited, or is from a later release
                defaults[title] = _defaults(section, given)
    path = Path("config.yaml")
    return to_layer(parse_yaml(config_text(defaults), path), path) | config


def _defaults(section: Section, given: dict[str, Any]) -> dict[str, Any]:
    by_name = {str(name).lower(): kind for name, kind in section.by_name.items()}
    kind = by_name.get(str(given.get(section.field, section.default)).lower())
    if kind is None and len(section.kinds) > 1:
        return {}  # a plug-in
    kind = kind or section.kinds[0]
    settings = kind(**{name: value for name, value in given.items() if name in kind.model_fields})
    return settings.model_dump(mode="json", exclude={*settings.idle(), *given})
