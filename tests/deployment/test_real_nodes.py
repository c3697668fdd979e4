"""A real SuperLink and SuperNodes, with TLS and node keys, on the installed Flower's transport.

Over gRPC a shorter story is told. With FEDSYS_TEST_FULL=1, the long one is told there too, and two
numbered nodes run the quickstart on Flower's stock commands.
"""

import os
import re
import runpy
import ssl
from importlib.metadata import version

import pytest
import released_fleet
from devices import SETTINGS, Site, paint
from runs import ROOT, model_bytes

import fedsys
from fedsys.provision import keys
from fedsys.provision.registry import Registry
from fedsys.runtime.nodes.shelf import FILES, Shelf
from fedsys.runtime.patches import speaks_grpc

pytestmark = pytest.mark.usefixtures("subprocesses")
cameras = runpy.run_path(str(ROOT / "examples" / "three_cameras.py"))
free_port = cameras["free_port"]
PICTURES = {"gate": 5, "old": 6, "roof": 7}
IS_FULL = bool(os.environ.get("FEDSYS_TEST_FULL"))
OVER_GRPC = speaks_grpc() or os.environ.get("FEDSYS_TEST_TRANSPORT") == "grpc"


class Released(cameras["Machines"]):
    """Old folders, with an authority that lasts ten years, and no record in the server's."""

    def provision(self, devices):
        transport, port = "grpc" if speaks_grpc() else "https", self.address.partition(":")[2]
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(keys, "AUTHORITY_VALIDITY", keys.VALIDITY)
            released_fleet.unpack(self.folder, devices, transport, port, free_port())
        (self.server / "federation.json").unlink()


@pytest.mark.skipif(not OVER_GRPC, reason="needs the extra grpc")
def test_a_released_fleet_is_upgraded_and_trains_over_grpc(tmp_path, app, cli):
    assert version("flwr").startswith("1.39.")
    site, settings = Site(tmp_path / "again"), "partition.clients=2 rounds=2 eval.every=2"
    with Released(tmp_path / "site", ["gate", "roof"]) as machines:
        server = "--server", machines.server
        assert cli("fleet", "upgrade", "--control-port", free_port(), *server)[0] == 0
        machines.start_server()
        Registry(machines.server).register(wait=120)
        for name in ("gate", "roof"):
            site.add(name, PICTURES[name])
            paint(machines.folder / "devices" / name / "data", PICTURES[name])
            machines.start_device(name)
        machines.start_run("quickstart", f"{SETTINGS} {settings}".split(), app)
        machines.wait_until(machines.finished, seconds=300)
        assert Registry(machines.server).states() == {"gate": "online", "roof": "online"}

    site.run(f"{settings} deploy.timeout=60")
    for folder in ("run", "devices/gate/models/latest", "devices/roof/models/latest"):
        assert model_bytes(machines.folder / folder) == model_bytes(site.folder / "run")


@pytest.mark.skipif(OVER_GRPC and not IS_FULL, reason="over gRPC, needs FEDSYS_TEST_FULL=1")
def test_a_released_fleet_is_upgraded_and_outlives_what_befalls_it(tmp_path, app, cli):
    def fleet(*args):
        code, out, err = cli("fleet", *args, "--server", machines.server)
        assert code == 0, err
        return out

    def status(*run):
        rows = fleet("status", *run).splitlines()[1 + len(run) :]
        return {name: rest for name, *rest in (re.split(" {2,}", row) for row in rows) if rest}

    def add(name):
        fleet("add", name, "--out", machines.folder / "devices" / name)
        paint(machines.folder / "devices" / name / "data", PICTURES[name])
        machines.start_device(name)

    with Released(tmp_path / "site", ["old"]) as machines:
        machines.start_server()
        assert fleet("register") == "old is registered.\n"
        machines.start_run("quickstart", [], app)
        machines.running.pop("run").wait(timeout=120)
        assert "Run `fedsys fleet upgrade`" in (machines.folder / "run.log").read_text()
        assert not (machines.folder / "run").exists()

        # It is upgraded, its database is lost and its certificate renewed. The old key stays.
        machines.kill("server")
        fleet("upgrade", "--control-port", free_port())
        for path in machines.server.glob("state.db*"):
            path.unlink()
        before = (machines.server / "server.crt").read_text()
        fleet("renew", machines.folder / "authority")
        machines.start_server()
        assert fleet("register") == "old is registered.\n"
        assert fleet("register") == "The SuperLink is up to date.\n"
        assert status() == {"old": ["never seen"]}
        host, port = Registry(machines.server).address.split(":")
        served = ssl.get_server_certificate((host, int(port)))
        assert served == (machines.server / "server.crt").read_text() != before

        paint(machines.folder / "devices/old/data", PICTURES["old"])
        machines.start_device("old", "--isolation", "subprocess", "--port", str(free_port()))
        add("gate")
        settings = "partition.clients=3 deploy.min_replies=2 rounds=4 eval.every=4"
        machines.start_run("quickstart", f"{SETTINGS} {settings}".split(), app, "start-with=2")
        machines.wait_until(machines.rounds, seconds=300)

        # The old device takes seconds over a round. Without it, the run waits for a second one.
        assert fleet("revoke", "old") == "old is revoked.\n"
        machines.kill("old")
        add("roof")
        machines.wait_until(machines.finished, seconds=300)
        found = status(machines.folder / "run")
        assert found["gate"] == ["online", "0", "answered", "yes"]
        assert found["roof"] == ["online", "2", "answered", "yes"]
        assert (found["old"][0], found["old"][-1]) == ("revoked", "no")
        assert len(machines.processes("gate")) == 2

        assert (machines.folder / "gate.log").read_text().count("Successfully installed") == 1

        shelves = {n: Shelf(machines.folder / "devices" / n / "models") for n in ("gate", "roof")}
        trained = shelves["gate"].live
        other = shelves["gate"].add("other", dict.fromkeys(FILES, b""))
        code, out, err = cli("fleet", "promote", "--model", other, "--server", machines.server)
        assert (code, "Not done on: roof" in err) == (1, True)
        assert f"gate: {other} is live.\nroof: It does not hold {other}." in out
        assert (shelves["gate"].live, shelves["roof"].live) == (other, trained)
        assert f"{other} is live on: gate\n{trained} is live on: roof" in fleet("status")
        assert fleet("rollback", "gate") == f"gate: {trained} is live.\n"

    for name in ("gate", "roof"):
        model = machines.folder / "devices" / name / "models" / "latest"
        assert model_bytes(model) == model_bytes(machines.folder / "run")

    # The same comings and goings, with no processes and no network, give the same model.
    (lost,) = [row["round"] for row in machines.rounds() if row["rejected"]] or [None]
    joined = 1 + sum(row["samples"] <= machines.rounds()[0]["samples"] for row in machines.rounds())

    def fault(name, number):
        if (name == "roof" and number < joined) or (name == "old" and number >= joined):
            return "off"
        return "crash" if (name, number) == ("old", lost) else None

    site = Site(tmp_path / "again", fault)
    for name, each in PICTURES.items():
        site.add(name, each)
    site.run(f"{settings} deploy.timeout=60", **{"start-with": 2})
    assert model_bytes(site.folder / "run") == model_bytes(machines.folder / "run")


@pytest.mark.skipif(not IS_FULL, reason="needs FEDSYS_TEST_FULL=1")
def test_two_numbered_nodes_train_the_simulations_spiking_model(tmp_path, app, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    port, fleet_port = free_port(), free_port()
    connection = f'address = "127.0.0.1:{port}"\ninsecure = true'
    (tmp_path / "config.toml").write_text(f"[superlink.trial]\n{connection}")
    with cameras["Machines"](tmp_path / "site", ["unused"]) as machines:
        over_grpc = ["--fleet-api-address", f"127.0.0.1:{fleet_port}"] * speaks_grpc()
        machines.start("server", "flower-superlink", "--insecure", "--port", str(port), *over_grpc)
        for number in range(2):
            machines.start(
                f"node-{number}",
                *("flower-supernode", "--insecure", "--port", str(free_port())),
                *("--superlink", f"127.0.0.1:{fleet_port if over_grpc else port}"),
                *("--node-config", f"partition-id={number} num-partitions=2"),
            )
        machines.wait_until(lambda: "SuperNode ID" in (machines.folder / "node-0.log").read_text())
        config = f"out='{machines.folder / 'run'}' overrides='rounds=2'"
        machines.start("run", "flwr", "run", app, "trial", "--stream", "--run-config", config)
        machines.wait_until(machines.finished, seconds=600)

    simulated = fedsys.run("quickstart", {"partition.clients": 2, "rounds": 2}, engine="inprocess")
    assert model_bytes(machines.folder / "run") == model_bytes(simulated)
    assert model_bytes(tmp_path / "state/fedsys/models/latest") == model_bytes(simulated)
