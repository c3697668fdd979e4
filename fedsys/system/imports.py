"""Imports that are quick, and that find our packages and no file of the same name."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fedsys.errors import InputError


@contextmanager
def pause_collection() -> Iterator[None]:
    """Importing torch makes a million lasting objects, and a fifth of its time goes to the garbage
    collector looking through them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


PACKAGES = ("attacks", "clients", "strategies")
"""Ours that have common names."""


def refuse_shadows(*packages: str) -> None:
    """Python's own error would blame our import, and not the file that is in its way."""
    for package in packages:
        spec = find_spec(package)
        found = Path(spec.origin) if spec and spec.origin else None
        ours = Path(__file__).parents[2] / package / "__init__.py"
        if found and found.resolve() != ours.resolve():
            raise hides(found.parent if found.name == "__init__.py" else found)


def hides(path: Path) -> InputError:
    return InputError(f"{path} has the name of fedsys's package {path.stem}. Rename it.")
