"""Runs on Ray. The guard in conftest.py fails each of them if any process calls out."""

import signal
import socket
import subprocess
import time

import pytest
from runs import TINY, TINY_CNN, model_bytes, read_metrics, start_cli, started_by_this_test, words

import fedsys

pytestmark = pytest.mark.usefixtures("subprocesses")


def starting_ray():
    """A long run whose Ray has just come up."""
    process = start_cli("run", "quickstart", *words(TINY_CNN | {"rounds": 10_000}))
    assert any(line.startswith("Curves") for line in process.stdout), process.stderr.read()
    while "raylet" not in {member.name() for member in started_by_this_test()}:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.3)
    return process


def test_ctrl_c_leaves_no_process():
    with starting_ray() as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
        assert "--resume" in process.stdout.read()
    assert not started_by_this_test()


def test_kill_leaves_no_process():
    with starting_ray() as process:
        process.kill()
    while started_by_this_test():
        time.sleep(0.1)


def test_a_dead_worker_is_named_and_ray_has_trained_the_inprocess_model():
    settings = TINY | {"rounds": 10_000, "checkpoint.every": 1, "strategy.fraction": 0.75}
    settings |= {"partition.clients": 8, "strategy.name": "topk", "attack.name": "minmax"}
    settings |= {"strategy.error_feedback": True, "aggregator.name": "centered-clipping"}
    with start_cli("run", "quickstart", "--out=run", *words(settings)) as process:
        assert any(line.startswith("round     3") for line in process.stdout), process.stderr.read()
        for member in started_by_this_test():
            if "ray::Worker" in " ".join([member.name(), *member.cmdline()]):
                member.kill()
        assert process.wait(60) == 1
        assert "A worker died" in process.stderr.read()
    assert not started_by_this_test()

    settings["rounds"] = len(read_metrics("run")) + 1
    resumed = fedsys.run("quickstart", settings, out="run", resume=True, engine="inprocess")
    in_process = fedsys.run("quickstart", settings, engine="inprocess")
    assert model_bytes(resumed) == model_bytes(in_process)
    assert [row["loss"] for row in read_metrics("run")] == [
        row["loss"] for row in read_metrics(in_process)
    ]


def test_stock_flwr_run_trains_on_its_default_two_nodes(tmp_path, app, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", str(free.getsockname()[1]))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower"))
    settings = TINY_CNN | {"train.together": 2}
    config = f"overrides='{' '.join(words(settings))}' out='{tmp_path / 'run'}'"
    flower = subprocess.run(
        ["flwr", "run", app, "--stream", "--run-config", config],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "round 2/2" in flower.stdout, flower.stdout + flower.stderr
    expected = fedsys.run("quickstart", settings | {"partition.clients": 2}, engine="inprocess")
    assert model_bytes(tmp_path / "run") == model_bytes(expected)
