"""Three of our packages have common names, so a file of the user's can hide one."""

from importlib.util import find_spec
from pathlib import Path

from fedsys.errors import InputError

PACKAGES = ("attacks", "clients", "strategies")


def refuse_shadows(*packages: str) -> None:
    """Python's own error would blame our import, and not the file that is in its way."""
    for package in packages:
        spec = find_spec(package)
        found = Path(spec.origin) if spec and spec.origin else None
        ours = Path(__file__).parents[1] / package / "__init__.py"
        if found and found.resolve() != ours.resolve():
            raise hides(found.parent if found.name == "__init__.py" else found)


def hides(path: Path) -> InputError:
    return InputError(f"{path} has the name of fedsys's package {path.stem}. Rename it.")
