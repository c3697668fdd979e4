"""From a study's file to its runs: each variant, at each point of the grid, with each seed."""

import re
from collections.abc import Iterator
from hashlib import sha256
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, entries, read_yaml, to_layer, with_bases
from fedsys.experiment.resolution import assemble, read_keys
from fedsys.experiment.schema import Experiment
from fedsys.studies.results import make_label

MAX_RUNS = 2000
MAX_NAME = 120


class Planned(NamedTuple):
    choices: dict[str, str]
    """What sets it apart from the other runs of its seed: `variant`, and the grid's keys."""
    experiment: Experiment

    @property
    def label(self) -> str:
        return make_label(self.choices)

    @property
    def name(self) -> str:
        """Its folder, which stays the same when the study gains values or seeds."""
        words = " ".join(v if k == "variant" else f"{k}={v}" for k, v in self.choices.items())
        name = re.sub(r"[^\w.=+ -]|^[. -]", "_", words, flags=re.ASCII)
        if name != words or len(name) > MAX_NAME:
            name = f"{name[:MAX_NAME]}-{sha256(ascii(words).encode()).hexdigest()[:8]}"
        return f"{name} seed={self.experiment.seed}".strip().replace(" ", ",")


class Study(NamedTuple):
    bases: list[FlatConfig]
    settings: FlatConfig
    variants: dict[str, FlatConfig]
    grid: dict[str, list[Any]]
    """The seeds come first, so that a sweep finishes one seed of everything before the next."""


def plan(path: Path, overrides: FlatConfig) -> list[Planned]:
    """A run leaves out the keys that it does not read, and runs that are then alike are one."""
    given = set(overrides)
    study = _read_study(path, overrides)
    runs: dict[str, Planned] = {}
    count = len(study.variants) * prod(map(len, study.grid.values()))
    if count > MAX_RUNS:
        raise InputError(f"{path} has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    used, unused = set[str](), dict[str, FlatConfig]()
    for variant, point in _combine(study):
        layer = study.settings | study.variants[variant] | overrides | point
        read = read_keys(*study.bases, layer)
        kept = {key: value for key, value in layer.items() if key in read}
        used |= kept.keys()
        unused |= {key: kept | {key: layer[key]} for key in layer.keys() - read}
        choices = {"variant": variant} if variant else {}
        choices |= {k: _spell(v) for k, v in point.items() if k in read and k != "seed"}
        run = Planned(choices, assemble(*study.bases, kept))
        if runs.setdefault(run.name.lower(), run).choices != choices:
            raise InputError(f"{path} has two runs named {run.name}, but for case. Rename one.")
    unread = unused.keys() - used
    if given and unread - given:
        plan(path, {})  # the file answers for its own keys, also when only a part of it is run
        unread &= given
    for key in sorted(unread):
        assemble(*study.bases, unused[key])  # which says why nothing reads it
    return list(runs.values())


def _combine(study: Study) -> Iterator[tuple[str, FlatConfig]]:
    keys = list(study.grid)[1:]
    seeds, *axes = study.grid.values()
    for seed, variant, *values in product(seeds, study.variants, *axes):
        point = dict(zip(keys, values, strict=True))
        yield variant, point if seed is None else point | {"seed": seed}


def _spell(value: Any) -> str:
    return "null" if value is None else str(value)


def _read_study(path: Path, overrides: FlatConfig) -> Study:
    """It takes from `overrides` those that replace an axis."""
    root = read_yaml(path)
    blocks = dict.fromkeys(("grid", "variants"), yaml.MappingNode("", []))
    for key, node, where in entries(root, path):
        if key in blocks:
            if not isinstance(node, yaml.MappingNode):
                raise InputError(f"{where} takes `name: ...` lines. See docs/studies.md.")
            blocks[key] = node
    root.value = [(key, node) for key, node in root.value if str(key.value) not in blocks]
    *bases, settings = with_bases(to_layer(root, path), path)

    variants = {}
    for name, node, where in entries(blocks["variants"], path):
        if node.value and not isinstance(node, yaml.MappingNode):
            raise InputError(f"{where} takes settings, as in `{name}: {{model.name: cnn}}`.")
        variants[name] = to_layer(node, path) if isinstance(node, yaml.MappingNode) else {}

    axes = to_layer(blocks["grid"], path)
    for layer in (settings, overrides):
        if "seeds" in layer:
            layer["seed"] = layer.pop("seeds")
    axes = {"seed": settings.pop("seed", [None])} | axes
    axes |= {key: overrides.pop(key) for key in axes if key in overrides}
    grid = {key: list(v) if isinstance(v, list | tuple | range) else [v] for key, v in axes.items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise InputError(f"{path}: {empty[0]} has no values. Give some, or remove it.")
    return Study(bases, settings, variants or {"": {}}, grid)
