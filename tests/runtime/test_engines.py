"""Runs on Ray. The guard in conftest.py fails each of them if any process calls out."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from runs import TINY, TINY_CNN, model_bytes, start_cli, started_by_this_test, words

import fedsys

pytestmark = pytest.mark.usefixtures("subprocesses")


def test_ray_gives_the_inprocess_model_and_leaves_no_process(capsys, monkeypatch, tmp_path):
    (long := tmp_path / "scratch-space-of-one-batch-job").mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.delenv("RAY_TMPDIR")
    monkeypatch.delattr(os, "getsid")  # as on Windows
    Path("clients.py").write_text("raise SystemExit('a file of the user was imported')")
    overrides = TINY | {"rounds": 3, "strategy.fraction": 0.75, "workers": 2}
    overrides |= {"partition.clients": 8, "strategy.name": "topk", "attack.name": "minmax"}
    overrides |= {"strategy.error_feedback": True, "aggregator.name": "centered-clipping"}
    on_ray = fedsys.run("quickstart", overrides)
    assert not started_by_this_test()
    assert "round 3/3" in capsys.readouterr().out
    in_process = fedsys.run("quickstart", overrides, engine="inprocess")
    assert model_bytes(on_ray) == model_bytes(in_process)
    assert on_ray.metrics["loss"] == in_process.metrics["loss"]


def running_on_ray():
    """A long run that has finished its first round."""
    process = start_cli("run", "quickstart", *words(TINY_CNN | {"rounds": 10_000, "workers": 1}))
    assert any(line.startswith("round") for line in process.stdout), process.stderr.read()
    assert "raylet" in {member.name() for member in started_by_this_test()}
    return process


def test_ctrl_c_leaves_no_process():
    with running_on_ray() as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
        assert "--resume" in process.stdout.read()
    assert not started_by_this_test()


def test_the_engine_ends_when_the_command_is_killed():
    with running_on_ray() as process:
        members = started_by_this_test()
        process.kill()
    psutil.wait_procs(members, timeout=20)
    assert not started_by_this_test()


def test_a_dead_worker_stops_the_run_with_the_cause():
    with running_on_ray() as process:
        for member in started_by_this_test():
            if "ClientAppActor" in " ".join(member.cmdline()) or "ray::Client" in member.name():
                member.kill()
        assert process.wait(60) == 1
        assert "A worker died" in process.stderr.read()
    assert not started_by_this_test()


def test_stock_flwr_run_trains_on_its_default_two_nodes(tmp_path, app, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", str(free.getsockname()[1]))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower"))
    config = f"overrides='{' '.join(words(TINY_CNN))}' out='{tmp_path / 'run'}'"
    flower = subprocess.run(
        ["flwr", "run", app, "--stream", "--run-config", config],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "round 2/2" in flower.stdout, flower.stdout + flower.stderr
    expected = fedsys.run("quickstart", TINY_CNN | {"partition.clients": 2}, engine="inprocess")
    assert model_bytes(tmp_path / "run") == model_bytes(expected)
