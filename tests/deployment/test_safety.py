"""Who may do what, with real processes on the installed Flower's transport. None imports torch."""

import os
import re
import runpy
import shutil
import ssl
import subprocess
import sys
from datetime import timedelta
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supercore.run import RunNotRunningException
from flwr.supernode.start_client_internal import _init_connection
from runs import ROOT

from fedsys.provision import keys
from fedsys.provision.registry import Registry
from fedsys.provision.signing import sign_run
from fedsys.runtime import signatures
from fedsys.runtime.device import clock
from fedsys.runtime.patches import speaks_grpc
from fedsys.runtime.patches.supernode import Server

pytestmark = pytest.mark.usefixtures("subprocesses")
cameras = runpy.run_path(str(ROOT / "examples" / "three_cameras.py"))
free_port = cameras["free_port"]
PROJECT = """
[project]
name = "probe"
version = "1.0"
[tool.flwr.app]
publisher = "tests"
components = { serverapp = "probe:server", clientapp = "probe:client" }
config = { word = "", nodes = 0, ttl = 100, signature = "", signed-settings = "" }
"""
# The server's half writes each node's answer into a file. Loading the app leaves a mark.
APP = """
import pathlib, time
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from fedsys.runtime.nodes.waiting import collect

pathlib.Path("loaded").touch()
server = ServerApp()
client = ClientApp()

@client.query()
def answer(message, context):
    time.sleep(3600 * (context.run_config["word"] == "hang"))
    return Message(RecordDict({"said": ConfigRecord(context.run_config)}), reply_to=message)

@server.main()
def main(grid, context):
    config = context.run_config
    while len(nodes := grid.get_node_ids()) < config["nodes"]:
        time.sleep(0.2)
    ids = grid.push_messages([Message(RecordDict(), n, "query", ttl=config["ttl"]) for n in nodes])
    replies = collect(grid, dict(zip(ids, nodes)), config["ttl"]).values()
    said = [r.error.reason if r.has_error() else r.content["said"]["word"] for r in replies]
    pathlib.Path("partial").write_text("\\n".join(said))
    pathlib.Path("partial").rename("answers")
"""
# Put in a device's venv/, this is one of its commands, on a board whose clock is wrong.
SKEWED = """#!{python}
import datetime, time
from {module} import {function} as main

class Skewed(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time() + {seconds}, tz)

datetime.datetime = Skewed
main()
"""


class Fleet(cameras["Machines"]):
    def __init__(self, folder, devices):
        super().__init__(folder / "site", devices)
        self.app = folder / "probe"
        self.app.mkdir()
        (self.app / "pyproject.toml").write_text(PROJECT)
        (self.app / "probe.py").write_text(APP)
        self.start_server()
        self.registry = Registry(self.server)
        self.registry.register(wait=120)

    def home(self, name):
        return self.folder / "devices" / name

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def answers(self, bundle=None, **config):
        """Of a run that is started with no signer of its own, as a stolen server could."""
        if bundle:
            self.registry.control._client.StartRun(start_request(bundle, config))
        self.wait_until((self.server / "answers").exists, seconds=200)
        said = (self.server / "answers").read_text().splitlines()
        (self.server / "answers").unlink()
        return said


def start_request(bundle, config):
    fab = Fab(content=bundle)
    return control.StartRunRequest(fab=fab, override_config=user_config_to_proto(config))


def connection(fleet, folder):
    """Flower's own, with what is in a device's folder."""
    key = load_ssh_private_key((folder / "node.key").read_bytes(), None)
    return _init_connection(
        server_address=fleet.address,
        insecure=False,
        root_certificates=(folder / "ca.crt").read_bytes(),
        authentication_keys=(key, key.public_key()),
        **({"transport": "grpc-rere"} if speaks_grpc() else {}),
    )


def try_everything(fleet, stolen):
    """Each route of the SuperLink that is not for devices, at the devices' port."""
    trust = ssl.create_default_context(cafile=stolen / "ca.crt")
    routes = {path for _, path in PROTOBUF_REQUEST_TYPES if not path.startswith("/v1/fleet/")}
    assert {"/v1/control/start-run", "/v1/control/stream-logs", "/v1/control/stop-run"} < routes
    assert any(path.startswith("/v1/runtime/") for path in routes)
    disguised = ["/v1/fleet/%2e%2e/control/list-nodes", "//v1/control/list-nodes", "/docs"]
    protobuf = {"content-type": "application/protobuf", "x-forwarded-for": "127.0.0.1"}
    with httpx.Client(verify=trust, headers=protobuf, timeout=60) as client:
        assert client.post(f"https://{fleet.registry.address}/v1/control/list-nodes").is_success
        for path in [*routes, *disguised]:
            try:
                assert client.post(f"https://{fleet.address}{path}").status_code == 403, path
            except httpx.TransportError:
                assert speaks_grpc(), path  # which does not speak HTTP/1
    if speaks_grpc():
        import grpc

        trust = grpc.ssl_channel_credentials((stolen / "ca.crt").read_bytes())
        with grpc.secure_channel(fleet.address, trust, options=[]) as channel:
            for method in control.DESCRIPTOR.services_by_name["Control"].methods:
                with pytest.raises(grpc.RpcError) as refused:
                    channel.unary_unary(f"/flwr.proto.Control/{method.name}")(b"")
                assert refused.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_devices_folder_gives_no_control_and_a_revoked_one_nothing(tmp_path, cli):
    with Fleet(tmp_path, ["gate", "roof"]) as fleet:
        stolen = shutil.copytree(fleet.home("gate"), tmp_path / "stolen")
        assert not [p for p in stolen.iterdir() if p.suffix == ".key" and p.name != "node.key"]
        try_everything(fleet, stolen)
        listening = [c for p in fleet.processes("server") for c in p.net_connections()]
        ports = {str(c.laddr.port) for c in listening if c.status == psutil.CONN_LISTEN}
        assert ports == {
            address.split(":")[1] for address in (fleet.address, fleet.registry.address)
        }

        # Flower's own command, which has done all this where one port served both.
        connect = f'address = "{fleet.address}"\nroot-certificates = "{stolen / "ca.crt"}"'
        (stolen / "config.toml").write_text(f"[superlink.theirs]\n{connect}")
        command = ["flwr", "run", fleet.app, "theirs"]
        ran = subprocess.run(command, env=os.environ | {"FLWR_HOME": stolen}, capture_output=True)
        assert ran.returncode and b"Invalid Flower App" not in ran.stdout + ran.stderr
        assert not fleet.registry.control._client.ListRuns(control.ListRunsRequest()).run_dict

        # In a run, a device cannot pass for the server and give orders to another one.
        bundle = build_fab_from_disk(fleet.app)
        client = fleet.registry.control._client
        run = client.StartRun(start_request(bundle, {"nodes": 9})).run_id
        fleet.wait_until((fleet.server / "loaded").exists)
        (roof,) = (node for node, name in fleet.registry.names().items() if name == "roof")
        forged = Message(RecordDict(), roof, "query")
        vars(forged.metadata).update(_run_id=run, _src_node_id=1, _message_id=forged.object_id)
        with connection(fleet, stolen) as (_, _, send, *_), pytest.raises(RunNotRunningException):
            send(forged, get_object_tree(forged), 0)
        with connection(fleet, fleet.home("roof")) as (_, receive, *_):
            assert receive() is None

        fleet.start_device("gate")
        fleet.wait_until(lambda: fleet.registry.states()["gate"] == "online")
        assert cli("fleet", "revoke", "gate", "--server", fleet.server)[1].endswith("is revoked.\n")
        assert fleet.running["gate"].wait(timeout=60) == 1
        assert "The server has refused this device" in fleet.log("gate")
        try_everything(fleet, stolen)
        (fleet.folder / "gate.log").unlink()
        fleet.start_device("gate")
        assert fleet.running["gate"].wait(timeout=60) == 1
        assert "SuperNode ID" not in fleet.log("gate")

        # A key that got in while the port was open.
        Path("new.pub").write_bytes(keys.device_key(Path("new.key")))
        fleet.registry.control.register(keys.public_key(Path("new.pub")))
        assert "not ours, so removed" in cli("fleet", "status", "--server", fleet.server)[1]
        stranger = fleet.registry.control.nodes()[keys.public_key(Path("new.pub"))]
        assert stranger.status == "unregistered"
        assert list(fleet.registry.names().values()) == ["roof"]


def test_in_every_isolation_mode_a_device_runs_only_what_is_signed(tmp_path, monkeypatch):
    names = ["warm", "subprocess", "process"]
    with Fleet(tmp_path, names) as fleet:
        fleet.start_device("warm")
        ports = {mode: str(free_port()) for mode in names[1:]}
        for mode, port in ports.items():
            fleet.start_device(mode, "--isolation", mode, "--port", port)
        monkeypatch.chdir(fleet.home("process"))
        executor = ["--insecure", "--runtime-api-address", f"127.0.0.1:{ports['process']}"]
        fleet.start("executor", "flower-superexec", *executor)

        bundle = build_fab_from_disk(fleet.app)
        config = {"word": "signed", "nodes": 3}
        config |= sign_run(fleet.server, bundle, {}, config)
        (fleet.app / "more.py").write_text("changed = True")
        edited = build_fab_from_disk(fleet.app)
        forgeries = [
            ("does not hold", edited, config),
            ("does not hold", bundle, config | {"word": "changed"}),
            ("is not signed", bundle, {"nodes": 3}),
        ]
        # One check finds them all. Only the way to it and back differs with the transport.
        for reason, app, settings in forgeries[:1] if speaks_grpc() else forgeries:
            said = fleet.answers(app, **settings)
            assert [reason in answer for answer in said] == [True] * 3, said
        assert not list(fleet.folder.glob("devices/*/loaded"))

        # The key is off the server, and the app declares no signature of its own.
        key = (fleet.server / "signing.key").rename(tmp_path / "on a stick")
        project = PROJECT.replace(', signature = "", signed-settings = ""', "")
        (fleet.app / "pyproject.toml").write_text(project)
        command = [fleet.server / "flwr.sh", "run", fleet.app, "-c", "word='ours' nodes=3"]
        ran = subprocess.run(command, capture_output=True, text=True)
        assert ran.returncode and "FEDSYS_SIGNING_KEY" in ran.stdout + ran.stderr
        subprocess.run(command, env=os.environ | {"FEDSYS_SIGNING_KEY": key}, check=True)
        assert fleet.answers() == ["ours"] * 3
        assert len(list(fleet.folder.glob("devices/*/loaded"))) == 3


def test_another_fleets_signature_does_not_hold(tmp_path):
    for fleet in ("ours", "theirs"):
        keys.make_signer(tmp_path / fleet)
    config = sign_run(tmp_path / "theirs", b"app", {}, {})
    signatures.verify(keys.read_signer(tmp_path / "theirs/signing.pub"), b"app", config)
    with pytest.raises(signatures.InputError, match="does not hold"):
        signatures.verify(keys.read_signer(tmp_path / "ours/signing.pub"), b"app", config)


def test_boards_with_wrong_clocks_join_and_a_hung_worker_is_restarted(
    tmp_path, monkeypatch, caplog
):
    skews = {"fast": 8, "slow": -400, "tomorrow": 86_400}
    with Fleet(tmp_path, list(skews)) as fleet:
        for name, seconds in skews.items():
            (fleet.home(name) / "venv/bin").mkdir(parents=True)
            for program in ("fedsys", "flwr-clientapp"):
                entry = entry_points(group="console_scripts")[program]
                where = {"python": sys.executable, "module": entry.module, "function": entry.attr}
                command = fleet.home(name) / "venv/bin" / program
                command.write_text(SKEWED.format(seconds=seconds, **where))
                command.chmod(0o755)
            cold = ["--isolation", "subprocess", "--port", str(free_port())]
            fleet.start_device(name, *cold * (name == "tomorrow"))
        bundle = build_fab_from_disk(fleet.app)

        def answers(**config):
            return fleet.answers(bundle, **config, **sign_run(fleet.server, bundle, {}, config))

        assert answers(word="on time", nodes=3) == ["on time"] * 3
        assert "s ahead of the server's. That is allowed for." in fleet.log("fast")
        assert "s behind the server's. That is allowed for." in fleet.log("slow")

        assert "hang" not in answers(word="hang", nodes=3, ttl=10)
        for name in skews:
            fleet.wait_until(lambda name=name: "so it is restarted" in fleet.log(name), seconds=60)
        fleet.kill("tomorrow")  # Flower takes a minute to miss a process of its own
        fleet.registry.revoke("tomorrow")
        fleet.registry.register()
        assert answers(word="awake", nodes=2) == ["awake"] * 2

        # To TLS, a certificate that is out of date and a clock that is are the same.
        ca_key = keys._key(fleet.folder / "authority/ca.key")
        with monkeypatch.context() as patched:
            patched.setattr(keys, "AUTHORITY_VALIDITY", timedelta(hours=1))
            untimely = Server(fleet.address, False, keys._authority_certificate(ca_key))
        timely = untimely._replace(authority=(fleet.server / "ca.crt").read_bytes())
        readings = iter([untimely, untimely, timely])
        monkeypatch.setattr(clock, "RETRY_SECONDS", 0)
        monkeypatch.setattr(clock, "RESET_SECONDS", 10**6)
        server = SimpleNamespace(time=lambda: next(readings).time())
        clock.ServerClock().follow(server, patient=True)
        assert not list(readings)
        assert caplog.text.count("The device joins once its clock is right") == 1


def test_each_guarantee_in_the_manual_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/deployment.md").read_text("utf-8")))
    sources = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.py"))
    assert len(named) > 9 and named <= set(re.findall(r"def (test_\w+)", sources))
