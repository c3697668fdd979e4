"""Flower's SuperLink, with a port that serves devices and nothing else."""

import re
import socket
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedsys.errors import InputError
from fedsys.runtime.patches import speaks_grpc

FOR_DEVICES = re.compile("/v1/fleet/[a-z-]+")


def run_superlink(host: str, port: int, arguments: Sequence[str]) -> None:
    """Devices are served at `host` and `port`, and all else where the `arguments` say."""
    from flwr.superlink.cli import flower_superlink

    sys.argv = ["flower-superlink", *arguments]
    if speaks_grpc():
        sys.argv += ["--fleet-api-address", f"[{host}]:{port}" if ":" in host else f"{host}:{port}"]
        _tell_time_in_refusals()
        _take_only_replies("flwr.server.superlink.fleet.message_handler.message_handler")
    else:
        _add_socket(host, port)
        _take_only_replies("flwr.superlink.servicer.fleet.fleet_handlers")
    flower_superlink()


def devices_only(app: ASGIApp, port: int) -> ASGIApp:
    """It goes by the socket that took the call, as a proxy's own address is loopback too."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["server"][1] == port:
            if scope["type"] != "http" or not FOR_DEVICES.fullmatch(scope["path"]):
                refusal = PlainTextResponse("This port serves devices only.", 403)
                return await refusal(scope, receive, send)
            # Flower's checks read the path from a URL of which this header is the start.
            scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"host"]
        return await app(scope, receive, send)

    return guarded


def _add_socket(devices_host: str, devices_port: int) -> None:
    """Over HTTPS, Flower has one app for devices, for its control and for its own processes."""

    def serve(app: ASGIApp, host: str, port: int, **options: Any) -> None:
        sockets = [_listening(host, port), _listening(devices_host, devices_port)]
        # It counts a connection as idle once a response is queued, and a bundle may take minutes.
        options["timeout_keep_alive"] = 300
        config = uvicorn.Config(devices_only(app, devices_port), proxy_headers=False, **options)
        uvicorn.Server(config).run(sockets)

    command = vars(import_module("flwr.superlink.cli.flower_superlink"))
    command["uvicorn"] = SimpleNamespace(run=serve)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _take_only_replies(module: str) -> None:
    """Flower lets a node push a message in any name, even an order to another node in its own."""
    from flwr.supercore.error import ApiErrorCode, FlowerError

    handlers = vars(import_module(module))
    push = handlers["push_messages"]

    def check_and_push(request: Any, state: Any) -> Any:
        for about in (message.metadata for message in request.messages_list):
            if about.src_node_id != request.node.node_id or not about.reply_to_message_id:
                problem = f"Node {request.node.node_id} has pushed what is no reply of its own."
                raise FlowerError(ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, problem)
        return push(request=request, state=state)

    handlers["push_messages"] = check_and_push


def _tell_time_in_refusals() -> None:
    """As every HTTP response does, so that a device can allow for its own clock."""
    checks = vars(
        import_module("flwr.server.superlink.fleet.grpc_rere.node_auth_server_interceptor")
    )
    refuse = checks["_unary_unary_rpc_terminator"]
    checks["_unary_unary_rpc_terminator"] = lambda why: refuse(
        f"{why}. The time is {int(time.time())}."
    )
