"""Federated spiking and semantic learning for edge devices, on Flower."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsys.errors import InputError, RunError
from fedsys.system.imports import PACKAGES, refuse_shadows

__all__ = [
    "InputError",
    "RunError",
    "audit",
    "evaluate",
    "export",
    "load",
    "repair",
    "report",
    "run",
    "scan",
    "sweep",
    "table",
]

if TYPE_CHECKING:
    from fedsys.app.api import run
    from fedsys.app.backdoors import repair, scan
    from fedsys.app.export import export
    from fedsys.app.saved import evaluate, load
    from fedsys.studies.audit import audit
    from fedsys.studies.report import report
    from fedsys.studies.results import table
    from fedsys.studies.sweep import sweep

_HOMES = {
    "audit": "studies.audit",
    "evaluate": "app.saved",
    "export": "app.export",
    "load": "app.saved",
    "repair": "app.backdoors",
    "report": "studies.report",
    "run": "app.api",
    "scan": "app.backdoors",
    "sweep": "studies.sweep",
    "table": "studies.results",
}


def __getattr__(name: str) -> Any:
    # On first use only, so that fedsys.spiking and its like import without Flower.
    if name in _HOMES:
        refuse_shadows(*PACKAGES)
        return getattr(import_module(f"fedsys.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fedsys' has no attribute {name!r}")
