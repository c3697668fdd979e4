"""From layers of settings to a checked experiment."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from fedsys.errors import InputError, unknown
from fedsys.experiment.combination import Combination
from fedsys.experiment.config import (
    FlatConfig,
    Overrides,
    find_config,
    flatten,
    parse_yaml,
    read_config,
    read_overrides,
    to_layer,
)
from fedsys.experiment.registry import SECTIONS, Section, selector
from fedsys.experiment.schema import Experiment
from fedsys.parts.settings import S, Settings
from fedsys.runs.folder import config_text

Chosen = dict[str, type[Settings]]


def resolve(preset_or_path: str | Path, overrides: Overrides = ()) -> Experiment:
    return assemble(*read_config(find_config(preset_or_path)), read_overrides(overrides))


def override(experiment: Experiment, layer: FlatConfig) -> Experiment:
    return assemble(flatten(experiment.as_config()), layer)


def assemble(*layers: FlatConfig) -> Experiment:
    """Lay each layer over those before it.

    A layer may set only keys that something reads. If it changes a component, the earlier
    layers' keys that the new one does not read are dropped.
    """
    values: FlatConfig = {}
    for layer in layers:
        # A section with nothing under it, as when its lines are commented out, sets nothing.
        layer = {k: v for k, v in layer.items() if k not in SECTIONS or v is not None}
        values |= layer
        chosen = _choose(values)
        read = _read_by(chosen)
        if unread := [key for key in layer if key not in read]:
            raise _unread(unread[0], chosen, values)
        values = {key: value for key, value in values.items() if key in read}
    sections = {name: _build(kind, f"{name}.", values) for name, kind in chosen.items()}
    for name, settings in sections.items():
        _refuse_idle(name, settings, layers)
    return _build(Experiment, "", values | sections)


def read_keys(*layers: FlatConfig) -> set[str]:
    """The keys that something reads, once these layers have chosen the parts."""
    values = {key: value for layer in layers for key, value in layer.items()}
    chosen = _choose(values)
    sections = {name: _build(kind, f"{name}.", values) for name, kind in chosen.items()}
    return _read_by(chosen) - {f"{name}.{key}" for name, s in sections.items() for key in s.idle()}


def _choose(values: FlatConfig) -> Chosen:
    chosen: Chosen = {}
    for title, section in SECTIONS.items():
        key = f"{title}.{section.field}"
        if isinstance(section.default, bool):  # a switch, spelled in any way that pydantic knows
            switch = _build(section.kinds[0], f"{title}.", values)
            chosen[title] = section.by_name[getattr(switch, section.field)]
        else:
            chosen[title] = section.choose(values.get(key, section.default), key)
    if getattr(chosen["model"], "kind", None) != "spiking":
        del chosen["encoder"]
    return chosen


def _read_by(chosen: Chosen) -> set[str]:
    return _keys({section: (settings,) for section, settings in chosen.items()})


def _keys(sections: dict[str, tuple[type[Settings], ...]]) -> set[str]:
    top = set(Experiment.model_fields) - set(SECTIONS)
    return top | {
        f"{section}.{field}"
        for section, kinds in sections.items()
        for kind in kinds
        for field in kind.model_fields
    }


def _unread(key: str, chosen: Chosen, values: FlatConfig) -> InputError:
    if key in SECTIONS:
        example = f"{key}.{SECTIONS[key].field}"
        return InputError(f"{key} is a section. Set one of its keys, such as {example}.")
    if issubclass(both := chosen["algorithm"], Combination) and (own := both.find_keys(key)):
        return InputError(f"Two algorithms have {key}. Set {' or '.join(own)}.")
    built_in = _keys({title: section.kinds for title, section in SECTIONS.items()})
    if key not in built_in:
        return unknown("key", key, built_in | _read_by(chosen))
    section = key.split(".")[0]
    deciding = section if section in chosen else "model"
    field, name = selector(chosen[deciding])
    if deciding == "data":
        return InputError(
            f"Nothing reads {key} when data.name is {values.get('data.name', name)}. Remove it, "
            "or set data.name=table."
        )
    return InputError(
        f"Nothing reads {key} when {deciding}.{field} is {spell(name)}. "
        f"Remove it, or change {deciding}.{field}."
    )


def _refuse_idle(section: str, settings: Settings, layers: tuple[FlatConfig, ...]) -> None:
    """As in `assemble`, for a key that another key of the same component switches off."""
    set_in = {key: depth for depth, layer in enumerate(layers) for key in layer}
    for field, deciding in settings.idle().items():
        causes = [f"{section}.{deciding}", f"{section}.{selector(type(settings))[0]}"]
        if set_in.get(f"{section}.{field}", -1) >= max(set_in.get(key, 0) for key in causes):
            raise InputError(
                f"Nothing reads {section}.{field} with these settings, in which {causes[0]} is "
                f"{spell(getattr(settings, deciding))}. Remove it, or change {causes[0]}."
            )


def spell(value: object) -> str:
    """As a config has it."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(str, value))}]"
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def _build(kind: type[S], prefix: str, values: FlatConfig) -> S:
    given = {name: values[prefix + name] for name in kind.model_fields if prefix + name in values}
    for name, value in given.items():
        choices = kind.model_fields[name].annotation
        if get_origin(choices) is Literal:
            # pydantic would not take the text "3" for the choice 3.
            given[name] = next((c for c in get_args(choices) if str(c) == str(value)), value)
    try:
        return kind(**given)
    except ValidationError as errors:
        # A setting that takes a value or a list fails both ways: report the way that was meant.
        meant = (e for e in errors.errors() if not e["type"].endswith("_type"))
        error = next(meant, errors.errors()[0])
        problem = error["msg"].replace("Input", "it").removeprefix("Value error, ")
        if not error["loc"]:
            raise InputError(f"{prefix.rstrip('.')}: {problem}.") from None
        key = f"{prefix}{error['loc'][0]}"
        if error["type"] == "missing":
            raise InputError(f"{key} has no default. Set it.") from None
        raise InputError(f"{key} cannot be {error['input']!r:.80}: {problem}.") from None


def add_defaults(config: FlatConfig) -> FlatConfig:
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
    if kind is None and not section.is_open:
        return {}  # a plug-in
    kind = kind or section.kinds[0]
    settings = kind(**{name: value for name, value in given.items() if name in kind.model_fields})
    return settings.model_dump(mode="json", exclude={*settings.idle(), *given})
