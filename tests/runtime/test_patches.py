"""Fails when something private that we rely on has moved in Flower or Ray."""

import inspect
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
assert "self.start_monitor()" in inspect.getsource(node.Node)
assert "self.start_log_monitor()" in inspect.getsource(node.Node)

from ray._private import accelerators
assert accelerators.RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO_ENV_VAR.endswith("OVERRIDE_ON_ZERO")
"""


@pytest.mark.slow
def test_what_we_replace_is_still_there():
    checked = subprocess.run([sys.executable, "-c", ASSUMPTIONS], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_the_supernode_waits_where_we_think_it_does():
    """tests/deployment/test_real_nodes.py shows that a node works with these replaced."""
    from flwr.app import Array
    from flwr.supercore.grpc import create_channel
    from flwr.supercore.inflatable.inflatable_utils import pull_objects
    from flwr.supercore.object_store import ObjectStoreFactory
    from flwr.superlink.grid.http_grid import HttpGrid
    from flwr.supernode import start_client_internal as loop
    from flwr.supernode.cli import flower_supernode
    from flwr.supernode.nodestate import NodeStateFactory

    # One sleep is between polls. The other two are for a reply, which by then is there.
    uses_of_time = re.compile(r"\btime\.(\w+\(.*\))")
    assert uses_of_time.findall(inspect.getsource(loop)) == ["sleep(3)", *["sleep(0.5)"] * 2]
    assert len(uses_of_time.findall(inspect.getsource(loop._push_messages))) == 2
    main_loop = inspect.getsource(loop.start_client_internal)
    assert re.search(r"_push_messages\(\s+state=state,\s+object_store=store,", main_loop)
    assert list(inspect.signature(loop._insert_message).parameters) == ["msg", "state", "store"]
    assert "http_thread = _start_supernode_http_api(" in inspect.getsource(flower_supernode)
    assert "ssl_channel_credentials, options=" in inspect.getsource(create_channel)
    pull = inspect.getsource(loop._pull_and_store_message)
    # The signature is checked in this call, so nothing of a run may be stored before it.
    assert pull.index("get_fused_config_from_fab(fab.content, run_info)") < pull.index(".store_")
    assert "ARRAY_CHUNK_SIZE" in inspect.getsource(Array.slice_array)
    assert "= pull_objects(" in inspect.getsource(HttpGrid.pull_messages)
    state = NodeStateFactory(ObjectStoreFactory()).state()
    assert state.msg_store == state.task_store == {}
    waits = {"initial_backoff", "backoff_cap", "max_tries_per_object", "max_time"}
    assert waits <= inspect.signature(pull_objects).parameters.keys()


def test_no_other_module_imports_anything_private():
    private = re.compile(r"(from|import) (flwr\.(?!app|clientapp|serverapp)|\w+\._)")
    sources = [p for top in ("fedsys", "strategies", "clients") for p in (ROOT / top).rglob("*.py")]
    assert {p.parent.name for p in sources if private.search(p.read_text("utf-8"))} == {"patches"}
