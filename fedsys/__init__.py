"""Federated spiking and semantic learning for edge devices, on Flower."""

from importlib import import_module
from typing import Any

from fedsys.errors import InputError, RunError

__all__ = ["InputError", "RunError", "evaluate", "load", "run"]


def __getattr__(name: str) -> Any:
    # On first use only, so that fedsys.spiking and its like import without Flower.
    if name in __all__:
        return getattr(import_module("fedsys.app.api"), name)
    raise AttributeError(f"module 'fedsys' has no attribute {name!r}")
