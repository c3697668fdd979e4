"""Every use of something private or deprecated in Flower and Ray."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from threading import Event
from types import SimpleNamespace
from typing import Any, NamedTuple

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
}
RAY_SOCKET = "/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
Answer = Callable[[bytes, Message, Context], tuple[Message, Context]]
"""From an app's bundle, a message and the node's context, to the reply and the next context."""


def keep_ray_private() -> None:
    """Keep a Ray that this process starts on loopback, and stop it from calling out.

    Even with usage statistics off, Ray's API server asks cloud metadata addresses where it runs.
    The only switch for that is a file in the user's home, so the server, which Flower does not
    use, is never started.
    """
    os.environ.update(OFFLINE)
    if "RAY_ADDRESS" not in os.environ:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        shorten_socket_paths()
    from ray._private import services  # reads the line above as it is imported

    services.start_api_server = lambda *args, **kwargs: (None, None)


def shorten_socket_paths() -> None:
    """Ray's sockets lie deep in the temporary folder, and a socket's path has 103 bytes at most.

    A batch job's TMPDIR is often too long for that, so Ray then gets the system's own.
    """
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(folder)) + len(RAY_SOCKET) > 103:
        for short in ("/tmp", "/var/tmp", "/dev/shm"):
            if os.access(short, os.W_OK):
                os.environ["RAY_TMPDIR"] = short
                return


def quicken_simulation() -> None:
    """Have Flower's simulation hand out messages at once, in the order in which they were pushed.

    Its own dispatcher wakes every tenth of a second, and holds each node against each message. Its
    pool of threads would also keep at most 32 of a cluster's workers busy.
    """
    from flwr.server.superlink.fleet.vce import vce_api

    def dispatch(state: Any, queue: Any, nodes_mapping: Any, f_stop: Event) -> None:
        while not f_stop.wait(0.005):
            for message in list(state.message_ins_store.values()):
                if not message.metadata.delivered_at:
                    message.metadata.delivered_at = datetime.now(UTC).isoformat()
                    queue.put(message)

    vars(vce_api).update(
        add_messages_to_queue=dispatch, ThreadPoolExecutor=partial(ThreadPoolExecutor, 100_000)
    )


def in_flower_simulation() -> bool:
    """Flower tells an app nothing of its runtime, but imports this only in order to simulate."""
    return "flwr.simulation" in sys.modules


def allow_messages() -> None:
    """Flower makes no Message outside its own runtime, as in a test, until these are set."""
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1


def cluster_gpus() -> float:
    """The GPUs of the cluster at RAY_ADDRESS."""
    keep_ray_private()
    import ray

    ray.init()
    gpus = ray.cluster_resources().get("GPU", 0)
    ray.shutdown()
    return gpus


def simulate(
    server: ServerApp, client: ClientApp, nodes: int, workers: int, resources: dict[str, Any]
) -> None:
    """Run both apps on Flower's Ray engine, until the server returns.

    The other way, `flwr run`, needs a SuperLink on a port where any local user could start a run.
    """
    keep_ray_private()
    from flwr.simulation import run_simulation

    quicken_simulation()
    own_ray: dict[str, Any] = {"address": "local", "num_cpus": workers * resources["num_cpus"]}
    run_simulation(
        server,
        client,
        nodes,
        backend_config={
            "init_args": {} if "RAY_ADDRESS" in os.environ else own_ray,
            "client_resources": resources,
        },
    )


def quicken_transfers(patience: float | None = None) -> None:
    """Look again soon for the arrays of a message that is still being uploaded.

    Flower announces a message before its arrays are there, and a receiver that comes too early
    sleeps for a second, then two. It gives up after `patience` seconds.
    """
    from flwr.supercore.inflatable.inflatable_utils import pull_objects

    defaults: Any = pull_objects.__kwdefaults__
    defaults.update(initial_backoff=0.02, backoff_cap=1, max_tries_per_object=None)
    if patience is not None:
        defaults["max_time"] = patience


def notice_dead_links() -> None:
    """Have gRPC drop a connection that has been dead for half a minute, and soon try again.

    Flower's calls have no deadline, so a device would be back only with TCP's next attempt, which
    is up to two minutes after its link is. The SuperLink allows a ping every five minutes.
    """
    import grpc

    ours = [
        ("grpc.keepalive_time_ms", 360_000),
        ("grpc.keepalive_timeout_ms", 30_000),  # also for data that is not acknowledged
        ("grpc.max_reconnect_backoff_ms", 5_000),
    ]
    connect = grpc.secure_channel
    grpc.secure_channel = lambda *to, options: connect(*to, options=[*options, *ours])


def run_supernode(arguments: Sequence[str], answer: Answer, pause: Callable[[], None]) -> None:
    """Run Flower's SuperNode, but have `answer` reply to each message, and `pause` between polls.

    Flower's own would sleep for three seconds, and start a process for each message, which fetches
    it over HTTP from a port on loopback. Here the message comes straight from the node's store,
    and that port is never opened.
    """
    from flwr.supernode import start_client_internal
    from flwr.supernode.cli import flower_supernode

    loop = vars(start_client_internal)
    push = loop["_push_messages"]

    def answer_and_push(state: Any, object_store: Any, **connection: Any) -> None:
        for entry in list(state.msg_store.values()):
            if not entry.message.metadata.reply_to_message_id:
                reply = _reply_to(entry.message.metadata.message_id, state, object_store, answer)
                loop["_insert_message"](reply, state, object_store)
        state.task_store.clear()  # Flower makes one for each message, and keeps them for ever
        push(state=state, object_store=object_store, **connection)

    loop.update(_push_messages=answer_and_push, time=SimpleNamespace(sleep=lambda _: pause()))
    ended = SimpleNamespace(join=lambda timeout: None, is_alive=lambda: False)
    command = vars(sys.modules[flower_supernode.__module__])
    command["_start_supernode_http_api"] = lambda *_: (SimpleNamespace(), ended)
    quicken_transfers()
    notice_dead_links()
    sys.argv = ["flower-supernode", *arguments, "--isolation", "process"]
    flower_supernode()


def _reply_to(message_id: str, state: Any, store: Any, answer: Answer) -> Message:
    from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree

    tree = store.get_object_tree(message_id)
    message = pull_and_inflate_object_from_tree(tree, store.get, store.delete, return_type=Message)
    vars(message.metadata)["_message_id"] = message_id
    run = state.get_run(message.metadata.run_id)
    bundle = state.get_fab(run.fab_hash).content
    state.record_message_processing_start(message_id)
    reply, context = answer(bundle, message, state.get_run_series_context(run.series_id))
    state.record_message_processing_end(message_id)
    state.set_run_series_context(run.series_id, context)
    return reply


def load_client_app(bundle: bytes, context: Context) -> ClientApp:
    """Unpack a run's bundle under FLWR_HOME, and import its ClientApp from there."""
    from flwr.cli.install import install_from_fab
    from flwr.common.config import get_project_config
    from flwr.supercore.object_ref import load_app

    TaskIdentity.run_id = TaskIdentity.task_id = context.run_id
    TaskIdentity.node_id = context.node_id
    folder = install_from_fab(bundle, skip_prompt=True)
    components = get_project_config(folder)["tool"]["flwr"]["app"]["components"]
    app: ClientApp = load_app(components["clientapp"], ImportError, folder)
    return app


class Registration(NamedTuple):
    node: int
    status: str
    """Flower's word: registered, online, offline or unregistered."""


class Control:
    """What `flwr supernode` does. That command leaves the keys out of its list of nodes.

    Keys are in PEM form. A call raises httpx's errors.
    """

    def __init__(self, address: str, authority: bytes) -> None:
        from flwr.proto import control_pb2
        from flwr.supercore.control import ControlHttpClient

        self._requests = control_pb2
        self._client = ControlHttpClient.from_server_address(address, False, authority, [])

    def nodes(self) -> dict[bytes, Registration]:
        listed = self._client.ListNodes(self._requests.ListNodesRequest()).nodes_info
        return {node.public_key: Registration(node.node_id, node.status) for node in listed}

    def register(self, key: bytes) -> None:
        self._client.RegisterNode(self._requests.RegisterNodeRequest(public_key=key))

    def unregister(self, node: int) -> None:
        self._client.UnregisterNode(self._requests.UnregisterNodeRequest(node_id=node))
