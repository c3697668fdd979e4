"""Paths as people type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded. Unlike Path.expanduser, it leaves ~name alone if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
