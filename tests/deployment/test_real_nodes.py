"""A real SuperLink and SuperNodes, with TLS and node keys, on the installed Flower's transport.

With FEDSYS_TEST_FULL=1, the quickstart runs at its full length.
"""

import os
import runpy
import subprocess
from importlib.metadata import version

import pytest
from runs import ROOT, TINY, TINY_CNN, model_bytes, words

import fedsys

pytestmark = pytest.mark.usefixtures("subprocesses")
cameras = runpy.run_path(str(ROOT / "examples" / "three_cameras.py"))


def test_two_nodes_train_the_simulations_model_and_a_stranger_is_refused(
    tmp_path, app, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    over_grpc = version("flwr").startswith("1.39.")
    assert over_grpc or os.environ.get("FEDSYS_TEST_TRANSPORT") != "grpc"
    # A node compiles the spiking kernels for each new bundle. One transport is enough to show that.
    overrides = {} if os.environ.get("FEDSYS_TEST_FULL") else TINY_CNN if over_grpc else TINY
    with cameras["Machines"](tmp_path / "site", ["zero", "one", "stranger"]) as machines:
        (machines.server / "keys" / "stranger.pub").unlink()
        machines.start_server()
        subprocess.run([machines.server / "register.sh"], check=True)
        machines.kill("server")  # registrations outlive a restart
        machines.start_server()

        machines.start_device("stranger")
        for number, name in enumerate(["zero", "one"]):
            folder = machines.folder / "devices" / name
            machines.start(
                name,
                *("flower-supernode", "--superlink", machines.address),
                *("--root-certificates", folder / "ca.crt", "--port", str(cameras["free_port"]())),
                *("--auth-supernode-private-key", folder / "node.key"),
                *("--node-config", f"partition-id={number} num-partitions=2"),
            )
        machines.start_run("quickstart", words(overrides), app)
        machines.wait_until(machines.finished, seconds=600)
        assert machines.running["stranger"].poll() not in (None, 0)
        assert "SuperNode ID" not in (machines.folder / "stranger.log").read_text()

    simulated = fedsys.run("quickstart", overrides | {"partition.clients": 2}, engine="inprocess")
    assert machines.rounds()[-1]["accuracy"] == simulated.metrics["accuracy"]
    assert model_bytes(machines.folder / "run") == model_bytes(simulated)
    assert len(list((tmp_path / "state").glob("fedsys/*/*"))) == 2
