"""Other people's libraries, as independent answers."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import pytest


def byzfl(name):
    """One of ByzFL's packages, without its top level, which imports plotting and data sets."""
    if "byzfl" not in sys.modules:
        if not (spec := find_spec("byzfl")):
            pytest.skip("needs `pip install --no-deps byzfl`")
        sys.modules["byzfl"] = module_from_spec(spec)
    return import_module(f"byzfl.{name}")
