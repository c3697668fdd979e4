"""The YAML files that ship with the code: presets and data set cards."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def bundled(folder: str) -> dict[str, Path]:
    """The files of `configs` or `datasets`, by name."""
    # A wheel holds them inside the package; a checkout and a Flower bundle, beside it.
    root = _PACKAGE if (_PACKAGE / folder).is_dir() else _PACKAGE.parent
    return {path.stem: path for path in sorted((root / folder).glob("*.yaml"))}
