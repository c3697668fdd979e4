import os

import numpy as np
import psutil
import pytest
from runs import TINY

import fedsys
from fedsys.experiment import capacity
from fedsys.experiment.resolution import resolve
from fedsys.models import Task
from fedsys.system import quota

V1 = "4:memory:/job\n2:cpu,cpuacct:/job\n0::/\n"


@pytest.fixture
def container(monkeypatch, tmp_path):
    """A host of 64 cores, whose control groups are these files."""
    monkeypatch.setattr(quota, "CGROUPS", tmp_path)
    monkeypatch.setattr(quota, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def make(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return make


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"membership": "0::/\n", "cpu.max": "max 100000\n"}, 64),
        ({"membership": "0::/\n", "cpu.max": "100000 100000\n"}, 1),
        ({"membership": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        ({"membership": "0::/a/b\n", "a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ({"membership": V1, "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (
            {"membership": V1, "cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
    ],
)
def test_workers_follow_the_tightest_quota(container, files, cores):
    container(files)
    assert resolve("quickstart", {"train.device": "cpu"}).worker_count() == cores


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"membership": "0::/job\n", "job/memory.max": "max\n"}, psutil.virtual_memory().total),
        ({"membership": "0::/job/step\n", "job/memory.max": "500000000\n"}, 5e8),
        ({"membership": V1, "memory/job/memory.limit_in_bytes": "700000000\n"}, 7e8),
    ],
)
def test_memory_is_the_tightest_limit(container, files, limit):
    container(files)
    assert quota.memory() == limit


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.name": "spiking-vgg9", "model.width": 8, "partition.clients": 100},
        {"model.width": 4, "model.steps": 1000, "train.batch_size": 300},
        {"model.steps": 1000, "data.image_size": 64},
        {"data.name": "folder", "data.path": "many.npz", "data.image_size": 1024},
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_estimate(
    container, overrides, tmp_path, monkeypatch
):
    container({"membership": "0::/\n", "memory.max": "4000000000"})
    np.savez("many.npz", x=np.zeros((2000, 4, 4, 3), np.uint8), y=np.arange(2000) % 2)
    monkeypatch.setattr(capacity, "memory_in_use", lambda: 10**9)
    overrides = overrides | {"train.device": "cpu"}
    with pytest.raises(fedsys.InputError, match=r"needs about [\d,.]+ GB.*allows 4.0 GB.*Lower"):
        fedsys.run("quickstart", overrides, engine="inprocess", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert fedsys.run("quickstart", TINY | {"rounds": 1}, engine="inprocess")


def test_shapes_alone_give_the_footprint_that_real_tensors_do(monkeypatch):
    experiment, task = resolve("quickstart"), Task(1, 16, 10)
    real = list(capacity.footprints(experiment, task))
    monkeypatch.setattr(capacity, "LARGE_INPUT", 0)
    assert list(capacity.footprints(experiment, task)) == real
    # Six steps of two 32 x 16 x 16 maps, one 64 x 8 x 8 and 128 neurons; and ten logits.
    assert real[-1].activations == 4 * (6 * (2 * 32 * 256 + 64 * 64 + 128) + 10)
