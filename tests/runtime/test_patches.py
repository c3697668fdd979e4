"""Fails when something private that we rely on has moved in Flower or Ray."""

import re
import subprocess
import sys

import pytest
from runs import ROOT

# In a process of its own: to import Flower's simulation is to tell fedsys that it is in one.
ASSUMPTIONS = """
import inspect, sys
import flwr.clientapp, flwr.serverapp
assert "flwr.simulation" not in sys.modules

from flwr.simulation import run_simulation
assert "backend_config" in inspect.signature(run_simulation).parameters

from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.linkstate import InMemoryLinkState
dispatch = inspect.signature(vce_api.add_messages_to_queue).parameters
assert list(dispatch) == ["state", "queue", "nodes_mapping", "f_stop"], dispatch
assert "target=add_messages_to_queue" in inspect.getsource(vce_api.run_api)
assert "ThreadPoolExecutor()" in inspect.getsource(vce_api.run_api)
assert "self.message_ins_store" in inspect.getsource(InMemoryLinkState)

from ray._private import node, services
assert callable(services.start_api_server)
assert "services.start_api_server(" in inspect.getsource(node)
"""


@pytest.mark.slow
def test_what_we_replace_is_still_there():
    checked = subprocess.run([sys.executable, "-c", ASSUMPTIONS], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_no_other_module_imports_anything_private():
    private = re.compile(r"(from|import) (flwr\.(?!app|clientapp|serverapp)|\w+\._)")
    sources = [p for top in ("fedsys", "strategies", "clients") for p in (ROOT / top).rglob("*.py")]
    assert [p.name for p in sources if private.search(p.read_text("utf-8"))] == ["patches.py"]
