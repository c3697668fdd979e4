"""Plug-ins: users' own parts, which a config names as `module:Class`."""

import os
import sys
from difflib import get_close_matches
from functools import cache
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from inspect import isabstract, isfunction
from itertools import accumulate
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

from pydantic import BaseModel, create_model

from fedsys.errors import InputError, unknown
from fedsys.system.imports import PACKAGES, hides

Base = TypeVar("Base", bound=BaseModel)
_given: dict[str, type] = {}
"""The classes that were passed as objects, and that no module has under their name."""
_imported: set[str] = set()


def is_own(name: object) -> bool:
    return ":" in str(name)


def is_local(reference: str) -> bool:
    """Whether only this process has the class, as it is from a notebook, a script or a function."""
    return reference.startswith("__main__:") or reference in _given


def reference_to(plugin: type) -> str:
    """The name by which a config refers to a class."""
    # In a process that multiprocessing has spawned, the script has both these names.
    reference = f"{plugin.__module__.replace('__mp_main__', '__main__')}:{plugin.__name__}"
    _given.pop(reference, None)
    if getattr(sys.modules.get(plugin.__module__), plugin.__name__, None) is not plugin:
        _given[reference] = plugin
    return reference


def project() -> Path:
    """The folder that holds the user's modules."""
    return Path(os.environ.get("FEDSYS_PROJECT", "")).absolute()


def look_in(folder: Path) -> None:
    """After all that is installed, so that no file of the user's can hide a library."""
    if str(folder) not in sys.path and not _holds_results(folder):
        sys.path.append(str(folder))
        invalidate_caches()


def load_plugin(reference: str, *bases: type[Base]) -> type[Base]:
    """The class that `reference` names, with that as its name. It extends one of `bases`."""
    found = _find(reference)
    if not (isinstance(found, type) and issubclass(found, bases)):
        wanted = " or ".join(base.__name__ for base in bases)
        raise InputError(f"{reference} must be a subclass of {wanted}. See docs/extending.md.")
    if isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"{reference} has to define {missing}. See docs/extending.md.")
    own = [name for name in vars(found) if isfunction(getattr(found, name)) and name[0] != "_"]
    if own and found.__base__ in bases and not any(hasattr(found.__base__, name) for name in own):
        hint = "".join(f" Did you mean {n}?" for n in get_close_matches(own[0], dir(bases[0]), 1))
        raise InputError(f"{reference} defines {own[0]}, and no method that is ever called.{hint}")
    return cast(type[Base], _named(found, reference))


def digest(reference: str) -> str:
    """A hash of the module that holds a plug-in, or of its methods if it is a local one."""
    plugin = cast(type, _find(reference))
    if not is_local(reference):
        file = sys.modules[reference.partition(":")[0]].__file__
        return sha256(Path(file).read_bytes() if file else b"").hexdigest()
    methods = [method for name, method in vars(plugin).items() if not name.startswith("__")]
    compiled = [_compiled(method.__code__) for method in methods if isfunction(method)]
    return sha256(ascii(compiled).encode()).hexdigest()


def _compiled(code: CodeType) -> object:
    """What a function does, without its file and line, which a notebook changes at every start."""
    constants = [_compiled(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_code, code.co_names, constants


@cache
def _named(plugin: type[BaseModel], reference: str) -> type[BaseModel]:
    selector: dict[str, Any] = {next(iter(plugin.model_fields)): (str, reference)}
    return create_model(plugin.__name__, __base__=plugin, **selector)


def _find(reference: str) -> object:
    """The class as it stands now: a notebook may have defined it anew."""
    if reference in _given:
        return _given[reference]
    module, _, name = reference.partition(":")
    if module != "__main__" and not (module in _imported and module in sys.modules):
        _import(reference)
    defined = vars(sys.modules[module])
    if name in defined:
        return defined[name]
    if module == "__main__":
        raise InputError(
            f"{reference} is a class of a script or a notebook, and this process has not defined "
            "it. Define it first, or move it to a module."
        )
    raise unknown("class", name, [key for key, value in defined.items() if isinstance(value, type)])


def _import(reference: str) -> None:
    module, _, name = reference.partition(":")
    words = module.split(".")
    plain = all(word.isidentifier() and not word.startswith("__") for word in [*words, name])
    if not plain or module.endswith(".py"):
        raise InputError(f"{reference!r:.80} should be like module:Class, with no path or .py.")
    if words[0] in PACKAGES and project() != Path(__file__).parents[2]:
        for own in (project() / f"{words[0]}.py", project() / words[0]):
            if own.exists():
                raise hides(own)
    look_in(project())
    try:
        # A level at a time, as finding a module runs the packages above it.
        for level in accumulate(words, "{}.{}".format):
            _check_origin(reference, level)
        import_module(module)
    except InputError:
        raise
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"Cannot import {reference}: {type(error).__name__}: {error}") from error
    _imported.add(module)


def _check_origin(reference: str, module: str) -> None:
    spec = find_spec(module)
    if spec is None:
        raise InputError(
            f"Cannot import {reference}: {module} is neither installed nor in {project()}. Work "
            "in the folder that holds it, which must not be a run's, or set FEDSYS_PROJECT to that."
        )
    for place in spec.submodule_search_locations or [str(spec.origin)] * spec.has_location:
        if _holds_results(Path(place)):
            raise InputError(
                f"{reference} would run {place}, and no code is run from a run's folder. "
                "If you trust it, copy it into your project."
            )


def _holds_results(path: Path) -> bool:
    """Whether it lies in the folder of a run or a sweep, which may have come from anyone."""
    marks = ("summary.json", "metrics.jsonl", "checkpoint/server.safetensors")
    return any(
        (folder / "sweep.json").exists()
        or ((folder / "config.yaml").exists() and any((folder / mark).exists() for mark in marks))
        for form in (path.absolute(), path.resolve())
        for folder in (form, *form.parents)
    )
