"""Users' own parts, which a config names as `module:Class`."""

import os
import sys
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from inspect import isabstract
from itertools import accumulate
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel, create_model

from fedsys.errors import InputError, unknown

Part = TypeVar("Part", bound=BaseModel)
_loaded: dict[str, type[BaseModel]] = {}


def is_own(name: object) -> bool:
    return ":" in str(name)


def project() -> Path:
    """The folder that holds the user's modules."""
    return Path(os.environ.get("FEDSYS_PROJECT", "")).absolute()


def look_in(folder: Path) -> None:
    """After all that is installed, so that no file of the user's can hide a library."""
    if str(folder) not in sys.path and not _holds_results(folder):
        sys.path.append(str(folder))
        invalidate_caches()


def own_part(reference: str, *bases: type[Part]) -> type[Part]:
    """The class that `reference` names, with that as its `name`. It extends one of `bases`."""
    found = _loaded.get(reference) or _import(reference)
    if not (isinstance(found, type) and issubclass(found, bases)):
        wanted = " or ".join(base.__name__ for base in bases)
        raise InputError(f"{reference} must be a subclass of {wanted}. See docs/extending.md.")
    if isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"{reference} has to define {missing}. See docs/extending.md.")
    if reference not in _loaded:
        found = _loaded[reference] = create_model(
            found.__name__, __base__=found, name=(str, reference)
        )
    return cast(type[Part], found)


def digest(reference: str) -> str:
    """Of the module that holds a part, which has been imported."""
    file = sys.modules[reference.partition(":")[0]].__file__
    return sha256(Path(file).read_bytes() if file else b"").hexdigest()


def _import(reference: str) -> object:
    module, _, name = reference.partition(":")
    words = module.split(".")
    plain = all(word.isidentifier() and not word.startswith("__") for word in [*words, name])
    if not plain or module.endswith(".py"):
        raise InputError(f"{reference!r:.80} should be like module:Class, with no path or .py.")
    if words[0] in ("attacks", "clients", "strategies") and (project() / f"{words[0]}.py").exists():
        raise InputError(f"{words[0]}.py has the name of one of fedsys's packages. Rename it.")
    look_in(project())
    try:
        # A level at a time, as finding a module runs the packages above it.
        for level in accumulate(words, "{}.{}".format):
            _check_origin(reference, level)
        defined = vars(import_module(module))
        if name not in defined:
            raise unknown("class", name, [k for k, v in defined.items() if isinstance(v, type)])
        return defined[name]
    except InputError:
        raise
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"Cannot import {reference}: {type(error).__name__}: {error}") from error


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
