"""Every use of something private or deprecated in Flower and Ray.

Here is what an app needs. The modules are for a deployment's own programs.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from importlib.metadata import version
from threading import Event
from typing import Any

from fedsys.system.quota import gpu_share

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
}
RAY_SOCKET = "/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
CLIENT_FAILED = 2  # Flower's error code for a client that raised
CHUNK_BYTES = 2**18
"""Two of these cross a link of 140 kbit/s in time."""
_patience: ContextVar[float] = ContextVar("patience")


def keep_ray_private() -> None:
    """Keep a Ray that this process starts on loopback, and stop it from calling out.

    Even with usage statistics off, Ray's API server asks cloud metadata addresses where it runs.
    The only switch for that is a file in the user's home, so the server, which nothing of ours
    uses, is never started.
    """
    os.environ.update(OFFLINE)
    if "RAY_ADDRESS" not in os.environ:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        shorten_socket_paths()
    from ray._private import services  # reads the line above as it is imported

    services.start_api_server = lambda *args, **kwargs: (None, None)


def lighten_ray() -> None:
    """Have a Ray that this process starts do without the processes that a run has no use for.

    Each takes over half a second: the autoscaler, the one that forwards what workers print, and an
    idle worker for each core.
    """
    from ray._private.node import Node

    for name in ("start_monitor", "start_log_monitor"):
        setattr(Node, name, lambda node: None)
    os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
    # Up to this size, a reply is quicker in the call itself than through the object store.
    os.environ.update(RAY_max_direct_call_object_size="3000000")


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


def share_gpus(gpus: int) -> None:
    """Have the workers of Flower's simulation share the GPUs, unless their share has been set.

    By default Ray hides every GPU from them. `gpus` is torch's count of this machine's, as Ray's
    own fails where NVIDIA's management library is missing, and Flower then has no worker.
    """
    import ray
    from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

    start = RayBackend.__init__

    def start_with_gpus(backend: Any, config: dict[str, Any]) -> None:
        if "RAY_ADDRESS" not in os.environ:
            config["init_args"] = {"num_gpus": gpus} | config.get("init_args", {})
        start(backend, config)
        each, total = backend.client_resources, ray.cluster_resources()
        if total.get("GPU") and not each.get("num_gpus"):
            workers = max(1, int(total.get("CPU", 0) / each["num_cpus"]))
            each["num_gpus"] = gpu_share(workers, int(total["GPU"]))

    RayBackend.__init__ = start_with_gpus  # type: ignore[method-assign, assignment]


def in_flower_simulation() -> bool:
    """Flower tells an app nothing of its runtime, but imports this only in order to simulate."""
    return "flwr.simulation" in sys.modules


def allow_messages() -> None:
    """Flower makes no Message outside its own runtime, as in a test, until these are set."""
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1


def quicken_transfers(patience: float | None = None) -> None:
    """Look again soon for the arrays of a message that is still being uploaded.

    Flower announces a message before its arrays are there, and a receiver that comes too early
    sleeps for a second, then two. A server's thread gives up after its own `patience` seconds.
    """
    from flwr.supercore.inflatable.inflatable_utils import pull_objects

    defaults: Any = pull_objects.__kwdefaults__
    defaults.update(initial_backoff=0.02, backoff_cap=1, max_tries_per_object=None)
    if patience is not None:
        _patience.set(patience)
        grid = vars(import_module("flwr.superlink.grid.http_grid"))
        grid["pull_objects"] = lambda **request: pull_objects(**request, max_time=_patience.get())


def shrink_chunks() -> None:
    """Over HTTPS, two chunks of 5 MiB share the link, and each has about 30 seconds, either way."""
    vars(import_module("flwr.app.message.array"))["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = CHUNK_BYTES


def speaks_grpc() -> bool:
    return version("flwr").startswith("1.39.")
