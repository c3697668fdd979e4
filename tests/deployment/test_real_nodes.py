"""A real SuperLink and SuperNodes, with TLS and node keys, on the installed Flower's transport.

With FEDSYS_TEST_FULL=1, two numbered nodes also run the whole quickstart.
"""

import os
import re
import runpy
import ssl
import sys
from importlib.metadata import version

import pytest
import released_scripts
from devices import SETTINGS, Site, paint
from runs import ROOT, model_bytes

import fedsys
from fedsys.provision import keys, provision
from fedsys.provision.registry import Registry

pytestmark = pytest.mark.usefixtures("subprocesses")
cameras = runpy.run_path(str(ROOT / "examples" / "three_cameras.py"))
free_port = cameras["free_port"]
PICTURES = {"gate": 5, "old": 6, "roof": 7}


class Released(cameras["Machines"]):
    """The folders as the first release left them, with an authority that lasts ten years."""

    def provision(self, devices):
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(keys, "AUTHORITY_VALIDITY", keys.VALIDITY)
            link = provision(self.address, devices, self.folder, control_port=free_port())
        (self.server / "federation.json").unlink()
        (self.server / "start.sh").write_text(released_scripts.server(link))
        (self.server / "flwr.sh").write_text(released_scripts.flwr(link))
        (self.server / "register.sh").write_text(released_scripts.REGISTER)
        for name in devices:
            start = self.folder / "devices" / name / "start.sh"
            start.write_text(released_scripts.device(link, name))


def test_a_fleet_from_the_first_release_outlives_what_befalls_it(tmp_path, app, cli, monkeypatch):
    assert version("flwr").startswith("1.39.") or os.environ.get("FEDSYS_TEST_TRANSPORT") != "grpc"

    def fleet(*args):
        code, out, err = cli("fleet", *args, "--server", machines.server)
        assert code == 0, err
        return out

    def status(*run):
        rows = fleet("status", *run).splitlines()[1 + len(run) :]
        return {name: rest for name, *rest in (re.split(" {2,}", row) for row in rows)}

    def add(name):
        fleet("add", name, "--out", machines.folder / "devices" / name)
        paint(machines.folder / "devices" / name / "data", PICTURES[name])
        machines.start_device(name)

    with Released(tmp_path / "site", ["old"]) as machines:
        machines.start_server()
        assert fleet("register") == "old is registered.\n"
        (machines.server / "keys" / "old.pub.registered").touch()

        # The database is lost and the certificate renewed. The old device's folder is untouched.
        machines.kill("server")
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
        machines.start_device("old", "--port", str(free_port()))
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

        (machines.folder / "old.log").unlink()
        machines.start_device("old", "--port", str(free_port()))
        assert machines.running["old"].wait(timeout=60) != 0
        assert "SuperNode ID" not in (machines.folder / "old.log").read_text()

    assert (machines.folder / "gate.log").read_text().count("Successfully installed") == 1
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
    monkeypatch.delitem(sys.modules, "flwr.simulation", raising=False)
    site.run(f"{settings} deploy.timeout=60", **{"start-with": 2})
    assert model_bytes(site.folder / "run") == model_bytes(machines.folder / "run")


@pytest.mark.skipif(not os.environ.get("FEDSYS_TEST_FULL"), reason="needs FEDSYS_TEST_FULL=1")
def test_two_numbered_nodes_train_the_simulations_spiking_model(tmp_path, app, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with cameras["Machines"](tmp_path / "site", ["zero", "one"]) as machines:
        machines.start_server()
        machines.register()
        for number, name in enumerate(["zero", "one"]):
            folder = machines.folder / "devices" / name
            machines.start(
                name,
                *("fedsys", "device", "--superlink", machines.address),
                *("--root-certificates", folder / "ca.crt"),
                *("--auth-supernode-private-key", folder / "node.key"),
                *("--node-config", f"partition-id={number} num-partitions=2"),
            )
        machines.start_run("quickstart", [], app)
        machines.wait_until(machines.finished, seconds=600)

    simulated = fedsys.run("quickstart", {"partition.clients": 2}, engine="inprocess")
    assert model_bytes(machines.folder / "run") == model_bytes(simulated)
    assert model_bytes(tmp_path / "state/fedsys/models/latest") == model_bytes(simulated)
