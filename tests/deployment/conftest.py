import sys

import pytest

from fedsys.runtime.nodes import waiting


@pytest.fixture(autouse=True)
def real_and_quick(monkeypatch):
    monkeypatch.delitem(sys.modules, "flwr.simulation", raising=False)
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(waiting, "SECONDS_BETWEEN_NOTES", 0.1)
