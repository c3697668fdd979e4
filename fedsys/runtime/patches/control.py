"""What the operator asks of the SuperLink's control port."""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

Config = dict[str, Any]
Signer = Callable[[bytes, Config, Config], Config]
"""From a bundle, its app's run config and the values that were given, to the values to add."""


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


def run_flwr(arguments: Sequence[str], signer: Signer, added_keys: Iterable[str]) -> None:
    """Run the command `flwr`, and have `signer` add to each run that it starts.

    A run config may set only keys that its app declares, so the bundle gets the `added_keys`.
    """
    import tomli_w
    from flwr.cli.app import app
    from flwr.common.config import flatten_dict, get_fab_config
    from flwr.common.serde import user_config_from_proto, user_config_to_proto

    building, running = (vars(import_module(f"flwr.cli.{name}")) for name in ("build", "run.run"))
    build, start = building["build_fab_from_files"], running["StartRunRequest"]

    def declare_and_build(files: dict[str, Path]) -> Any:
        project = tomllib.loads(files["pyproject.toml"].read_text("utf-8"))
        declared = project["tool"]["flwr"]["app"].setdefault("config", {})
        declared |= dict.fromkeys(added_keys, "")
        return build(files | {"pyproject.toml": tomli_w.dumps(project).encode()})

    def sign_and_start(fab: Any, override_config: Any, **rest: Any) -> Any:
        given = user_config_from_proto(override_config)
        if fab.content:  # an app from Flower's Hub has none yet, so no device will run it
            defaults = flatten_dict(get_fab_config(fab.content)["tool"]["flwr"]["app"]["config"])
            given |= signer(fab.content, defaults, given)
        return start(fab=fab, override_config=user_config_to_proto(given), **rest)

    building["build_fab_from_files"] = declare_and_build
    running["StartRunRequest"] = sign_and_start
    app(list(arguments), prog_name="flwr")
