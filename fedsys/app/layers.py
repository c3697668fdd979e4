"""Reads settings from a file, from KEY=VALUE words or from a dict, as flat dotted keys.

Values stay text until a setting gives them its type, so `1e-3` is a number where one is wanted,
and `no` or `007` a name where one is wanted.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from fedsys.bundled import bundled
from fedsys.errors import InputError, unknown
from fedsys.paths import expanded

Layer = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
MAX_BYTES = 65_536
NULLS = ("", "~", "null", "Null", "NULL")


def find_config(preset_or_path: str | Path) -> Path:
    presets, path = bundled("configs"), expanded(preset_or_path)
    if isinstance(preset_or_path, str) and preset_or_path in presets:
        return presets[preset_or_path]
    if path.is_file():
        return path
    if path.suffix or path.is_dir() or len(path.parts) > 1:
        raise InputError(f"There is no config file {path}. Give a YAML file, or a preset's name.")
    raise unknown("preset", str(preset_or_path), presets)


def read_file(path: Path) -> Layer:
    """A relative `data.path` in a file starts from that file's folder."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config.")
        root = _compose(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold `key: value` lines, as the presets do.")
    layer: Layer = {}
    for key, node, line in _entries(root):
        if key in layer:
            raise InputError(f"{path}, line {line}: {key} is set twice. Remove one.")
        layer[key] = _value(node, f"{path}, line {line}: {key}")
    return _anchored(layer, path.parent)


def read_overrides(overrides: Overrides) -> Layer:
    """A relative `data.path` among them starts from the working directory."""
    if isinstance(overrides, Mapping):
        return _anchored(flatten(overrides), Path.cwd())
    layer: Layer = {}
    for word in _words(overrides) if isinstance(overrides, str) else overrides:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as rounds=20, and got {word!r}.")
        if text.startswith("["):
            layer[key] = _value(_compose(text, key), key)
        else:
            layer[key] = None if text in NULLS and text != "~" else text
    return _anchored(layer, Path.cwd())


def flatten(config: Mapping[str, Any], prefix: str = "") -> Layer:
    layer: Layer = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        layer |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return layer


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"Cannot split the overrides {line!r}: {error}.") from None


def _anchored(layer: Layer, folder: Path) -> Layer:
    return {
        key: str((folder / expanded(value)).resolve())
        if key.endswith(".path") and isinstance(value, str | Path)
        else value
        for key, value in layer.items()
    }


def _compose(text: bytes | str, source: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces." if "'\\t'" in str(error.problem) else "Correct the YAML."
        raise InputError(f"{source}, line {line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply for a config.") from None
    return node


def _entries(mapping: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, yaml.Node, int]]:
    """Each dotted key with its value and line. Keys have two levels at most."""
    for key, node in mapping.value:
        name = prefix + (key.value if isinstance(key, yaml.ScalarNode) else "?")
        if isinstance(node, yaml.MappingNode) and not prefix:
            yield from _entries(node, f"{name}.")
        else:
            yield name, node, key.start_mark.line + 1


def _value(node: yaml.Node | None, where: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in NULLS else node.value
    if isinstance(node, yaml.SequenceNode) and all(n.id == "scalar" for n in node.value):
        return [_value(item, where) for item in node.value]
    raise InputError(f"{where} takes one value or a list of values. Check the indentation.")
