"""Reads settings from a file, from KEY=VALUE words or from a dict, as flat dotted keys.

Values stay text until a setting gives them its type, so `1e-3` is a number where one is wanted,
and `no` or `007` a name where one is wanted.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from fedsys.errors import InputError, unknown
from fedsys.system.files import expand_home, list_bundled
from fedsys.system.plugins import reference_to

FlatConfig = dict[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
MAX_BYTES = 65_536
FOLDERS = {"preset": "configs", "study": "configs/studies"}
PATH_KEYS = (".path", "model.init", "data.test_path")
NULLS = ("", "~", "null", "Null", "NULL")


def find_config(preset_or_path: str | Path, what: str = "preset", start: Path = Path()) -> Path:
    """A preset or a study by its name, or else a file, or a run's folder."""
    names = list_bundled(FOLDERS[what])
    path = start / expand_home(preset_or_path)
    if isinstance(preset_or_path, str) and preset_or_path in names:
        return names[preset_or_path]
    if path.is_file():
        return path
    if (path / "config.yaml").is_file():
        return path / "config.yaml"
    if path.suffix or path.is_dir() or len(Path(preset_or_path).parts) > 1:
        raise InputError(f"There is no config file {path}. Give a YAML file, or a {what}'s name.")
    raise unknown(what, str(preset_or_path), names)


def read_config(path: Path) -> list[FlatConfig]:
    """The file's layer, after those of what it extends."""
    return with_bases(to_layer(read_yaml(path), path), path)


def with_bases(layer: FlatConfig, path: Path) -> list[FlatConfig]:
    layers = [layer]
    seen = [path.resolve()]
    while base := layers[0].pop("extends", None):
        path = find_config(str(base), start=path.parent)
        if path.resolve() in seen:
            raise InputError(f"{path} extends itself, directly or through another file.")
        seen.append(path.resolve())
        layers.insert(0, to_layer(read_yaml(path), path))
    return layers


def read_yaml(path: Path) -> yaml.MappingNode:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return parse_yaml(text, path)


def parse_yaml(text: bytes, path: Path) -> yaml.MappingNode:
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config.")
    root = _compose(text, str(path))
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold `key: value` lines, as the presets do.")
    return root


def to_layer(mapping: yaml.MappingNode, path: Path) -> FlatConfig:
    """A relative path in a file starts from that file's folder."""
    layer: FlatConfig = {}
    for key, node, where in entries(mapping, path):
        inner = isinstance(node, yaml.MappingNode)
        for name, value, place in entries(node, path, f"{key}.") if inner else [(key, node, where)]:
            if name in layer:
                raise InputError(f"{place} is set twice. Remove one.")
            layer[name] = _value(value, place)
    return _anchor(layer, path.parent)


def entries(mapping: Any, path: Path, prefix: str = "") -> Iterator[tuple[str, yaml.Node, str]]:
    """Each key with its value, and with the words that tell a user where it stands."""
    seen = set()
    _merge(mapping, path)
    for key, node in mapping.value:
        name = prefix + (key.value if isinstance(key, yaml.ScalarNode) else "?")
        where = f"{path}, line {key.start_mark.line + 1}: {name}"
        if name in seen:
            raise InputError(f"{where} is set twice. Remove one.")
        seen.add(name)
        yield name, node, where


def _merge(mapping: Any, path: Path) -> None:
    """Replace YAML's `<<: *other` with those keys of the other that the mapping lacks."""
    merges = [pair for pair in mapping.value if pair[0].value == "<<" and not pair[0].style]
    mapping.value = [pair for pair in mapping.value if pair not in merges]
    for key, node in merges:
        for other in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(other, yaml.MappingNode):
                line = key.start_mark.line + 1
                raise InputError(f"{path}, line {line}: << takes settings, as in `<<: *shared`.")
            _merge(other, path)
            own = {str(name.value) for name, _ in mapping.value}
            mapping.value += [pair for pair in other.value if str(pair[0].value) not in own]


def read_overrides(overrides: Overrides) -> FlatConfig:
    """A relative path among them starts from the working directory."""
    if isinstance(overrides, Mapping):
        named = {key: _named(value) for key, value in flatten(overrides).items()}
        return _anchor(named, Path.cwd())
    layer: FlatConfig = {}
    for word in _words(overrides) if isinstance(overrides, str) else overrides:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as rounds=20, and got {word!r}.")
        if text.startswith("["):
            layer[key] = _value(_compose(text, key), key)
        else:
            layer[key] = None if text in NULLS and text != "~" else text
    return _anchor(layer, Path.cwd())


def flatten(config: Mapping[str, Any], prefix: str = "") -> FlatConfig:
    layer: FlatConfig = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        layer |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return layer


def _named(value: Any) -> Any:
    """From Python, a plug-in may be given as its class."""
    if isinstance(value, list | tuple):
        return type(value)(map(_named, value))
    return reference_to(value) if isinstance(value, type) else value


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"Cannot split the overrides {line!r}: {error}.") from None


def _anchor(layer: FlatConfig, folder: Path) -> FlatConfig:
    def whole(path: Any) -> Any:
        if isinstance(path, list):
            return list(map(whole, path))
        if isinstance(path, str | PathLike):
            return str((folder / expand_home(path)).resolve())
        return path

    # It is a folder if there is one, and else a name on the Hub.
    backbone = layer.get("model.backbone")
    if backbone and isinstance(backbone, str | PathLike) and Path(whole(backbone)).is_dir():
        layer = layer | {"model.backbone": whole(backbone)}
    return {key: whole(value) if key.endswith(PATH_KEYS) else value for key, value in layer.items()}


def _compose(text: bytes | str, source: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Indent with spaces." if "'\\t'" in str(error.problem) else "Correct the YAML."
        if isinstance(text, bytes) and "\N{NO-BREAK SPACE}".encode() in text:
            remedy += " It has no-break spaces, as copied text may: type plain ones."
        raise InputError(f"{source}, line {line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply for a config.") from None
    return node


def _value(node: yaml.Node | None, where: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in NULLS else node.value
    if isinstance(node, yaml.SequenceNode) and all(n.id == "scalar" for n in node.value):
        return [_value(item, where) for item in node.value]
    raise InputError(f"{where} takes one value or a list of values. Check the indentation.")
