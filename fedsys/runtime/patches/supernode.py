"""Flower's SuperNode, as a device runs it."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from hashlib import sha256
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity

from fedsys.errors import InputError, RunError
from fedsys.runtime.patches import CLIENT_FAILED, quicken_transfers, shrink_chunks, speaks_grpc

Config = dict[str, Any]
Answer = Callable[[bytes, Message, Context], tuple[Message, Context]]
"""From an app's bundle, a message and the node's context, to the reply and the next context."""
PROBE_SECONDS = 10


def run_supernode(arguments: Sequence[str]) -> None:
    """Until a signal ends it. Flower's own also exits with 0 when the server shuts it out."""
    from flwr.supernode.cli import flower_supernode

    kill = os.kill
    refused = []

    def noting_kill(process: int, number: int) -> None:
        if (process, number) == (os.getpid(), signal.SIGINT):  # its answer to a refusal
            refused.append(number)
        kill(process, number)

    vars(os)["kill"] = noting_kill
    quicken_transfers()
    shrink_chunks()
    notice_dead_links()
    sys.argv = ["flower-supernode", *arguments]
    try:
        flower_supernode()
    except SystemExit:
        if not refused:
            raise
    raise RunError(
        "The server has refused this device. Its key is revoked or not registered, as `fedsys "
        "fleet status` there shows, or the server's clock has just been set."
        if refused
        else "The connection to the server has failed. The reason is above."
    )


def guard_runs(approve: Callable[[bytes, Config], Config]) -> None:
    """Have `approve` see each run's bundle and config before the node stores either.

    That is where every isolation mode takes them from. It gives values to add to the run config,
    or raises InputError, which the node sends as its reply.
    """
    from flwr.common.config import get_fab_config, get_metadata_from_config

    loop = _loop()
    pull, fuse = loop["_pull_and_store_message"], loop["get_fused_config_from_fab"]

    def approve_and_fuse(bundle: bytes, run: Any) -> Config:
        added = approve(bundle, run.override_config)
        # Flower finds the code by these, which could name another bundle that it holds.
        own = (*get_metadata_from_config(get_fab_config(bundle)), sha256(bundle).hexdigest())
        if (run.fab_id, run.fab_version, run.fab_hash) != own:
            raise InputError("The run names another app than the one that was signed.")
        return fuse(bundle, run) | added

    def pull_or_refuse(state: Any, object_store: Any, receive: Any, **rest: Any) -> int | None:
        received = []

        def receive_and_note() -> Any:
            received.append(receive())
            return received[0]

        try:
            return pull(state=state, object_store=object_store, receive=receive_and_note, **rest)
        except InputError as error:
            message, _ = received[0]
            print(f"Refused: {error}", file=sys.stderr)
            reply = Message(Error(CLIENT_FAILED, str(error)), reply_to=message)
            loop["_insert_message"](reply, state, object_store)
            return message.metadata.run_id

    loop.update(_pull_and_store_message=pull_or_refuse, get_fused_config_from_fab=approve_and_fuse)


def answer_in_node(answer: Answer, pause: Callable[[], None]) -> None:
    """Have `answer` reply to each message, and `pause` between polls, under `--isolation process`.

    Flower's own would sleep for three seconds, and start a process for each message, which fetches
    it over HTTP from a port on loopback. Here the message comes straight from the node's store,
    and that port is never opened.
    """
    loop = _loop()
    push = loop["_push_messages"]

    def answer_and_push(state: Any, object_store: Any, **connection: Any) -> None:
        for message in _unanswered(state):
            reply = _reply_to(message.metadata.message_id, state, object_store, answer)
            loop["_insert_message"](reply, state, object_store)
        state.task_store.clear()  # Flower makes one for each message, and keeps them for ever
        push(state=state, object_store=object_store, **connection)

    loop.update(_push_messages=answer_and_push, time=SimpleNamespace(sleep=lambda _: pause()))
    ended = SimpleNamespace(join=lambda timeout: None, is_alive=lambda: False)
    command = vars(import_module("flwr.supernode.cli.flower_supernode"))
    command["_start_supernode_http_api"] = lambda *_: (SimpleNamespace(), ended)


def watch_answers(watching: Callable[[float], AbstractContextManager[None]]) -> None:
    """Wait for the replies of Flower's own processes within `watching`, which gets their ttl."""
    loop = _loop()
    push = loop["_push_messages"]

    def watch_and_push(state: Any, **rest: Any) -> None:
        with watching(max((m.metadata.ttl for m in _unanswered(state)), default=PROBE_SECONDS)):
            push(state=state, **rest)

    loop["_push_messages"] = watch_and_push


def _loop() -> dict[str, Any]:
    return vars(import_module("flwr.supernode.start_client_internal"))


def _unanswered(state: Any) -> list[Message]:
    stored = [entry.message for entry in list(state.msg_store.values())]
    return [message for message in stored if not message.metadata.reply_to_message_id]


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


def load_client_app(bundle: bytes, context: Context, instead: str | None = None) -> ClientApp:
    """Unpack a run's bundle under FLWR_HOME, and import its ClientApp, or one `instead`."""
    from flwr.cli.install import install_from_fab
    from flwr.common.config import get_project_config
    from flwr.supercore.object_ref import load_app

    TaskIdentity.run_id = TaskIdentity.task_id = context.run_id
    TaskIdentity.node_id = context.node_id
    if instead:
        return cast(ClientApp, load_app(instead, ImportError))
    folder = install_from_fab(bundle, skip_prompt=True)
    components = get_project_config(folder)["tool"]["flwr"]["app"]["components"]
    app: ClientApp = load_app(components["clientapp"], ImportError, folder)
    return app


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


class Server(NamedTuple):
    """How a node reaches its SuperLink."""

    address: str
    insecure: bool
    authority: bytes | None

    def time(self) -> datetime | None:
        """None if it does not tell. Raises ConnectionError, with the library's reason."""
        return self._time_over_grpc() if speaks_grpc() else self._time_over_http()

    def _time_over_http(self) -> datetime | None:
        import httpx
        from flwr.supercore.protobuf.client import ProtobufClient

        with ProtobufClient.from_server_address(*self, interceptors=[]) as client:
            try:
                response = client._client.head(client._base_url, timeout=PROBE_SECONDS)
            except httpx.HTTPError as error:
                raise ConnectionError(str(error)) from None
        date = response.headers.get("date")
        return parsedate_to_datetime(date) if date else None

    def _time_over_grpc(self) -> datetime | None:
        """Our SuperLink gives it as it refuses a call that has no key."""
        import grpc
        from flwr.supercore.grpc import create_channel

        with create_channel(*self) as channel:
            try:
                channel.unary_unary("/flwr.proto.Fleet/PullMessages")(b"", timeout=PROBE_SECONDS)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAUTHENTICATED:
                    raise ConnectionError(error.details()) from None
                if told := re.search(r"The time is (\d+)", error.details()):
                    return datetime.fromtimestamp(int(told[1]), UTC)
        return None


def keep_time(before_joining: Callable[[Server, bool], None], now: Callable[[], datetime]) -> None:
    """Have Flower read the time from `now`. `before_joining` learns if it may wait for ever."""
    loop = _loop()
    connect = loop["_init_connection"]

    @contextmanager
    def wait_and_connect(**to: Any) -> Iterator[Any]:
        server = Server(to["server_address"], to["insecure"], to["root_certificates"])
        before_joining(server, to["max_retries"] is None and to["max_wait_time"] is None)
        with connect(**to) as (node, receive, send, *rest):
            yield (node, receive, partial(restamp_and_send, send), *rest)

    def restamp_and_send(send: Callable[..., Any], reply: Message, *rest: Any) -> Any:
        """The app's process has gone by the board's clock. The reply's expiry is the server's."""
        about = reply.metadata
        expiry = about.created_at + about.ttl
        about.created_at = now().timestamp()
        about.ttl = expiry - about.created_at
        return send(reply, *rest)

    loop["_init_connection"] = wait_and_connect
    clock = SimpleNamespace(UTC=UTC, datetime=SimpleNamespace(now=lambda tz: now()))
    vars(import_module("flwr.supercore.date"))["datetime"] = clock
