"""A run that is broken off, in any way, goes on to the model of an unbroken one."""

import errno
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from devices import three
from runs import ROOT, TINY, model_bytes, read_metrics, words
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import fedsys
from fedsys.runs.folder import lock_folder
from fedsys.runs.recorder import Recorder

SHORT = TINY | {"rounds": 6, "checkpoint.every": 2, "eval.every": 3}

# For each COUNT:WHERE, a fork of it kills itself at that write there, or renaming or removal.
DOOMED = """
import multiprocessing, os, signal, sys
import fedsys, fedsys.runtime.launch
import fedsys.spiking.kernels.convolution, fedsys.spiking.kernels.fused
def doomed(left, where):
    def count_down(event, args):
        nonlocal left
        writes = event == "open" and set("wa") & set(args[1] or "")
        changes = writes or event in ("os.rename", "os.remove")
        if changes and where in str(args[0]) and not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count_down)
    fedsys.run(sys.argv[2], sys.argv[3:], out="broken", engine="inprocess", resume=True)
for moment in sys.argv[1].split():
    count, where = moment.split(":")
    fork = multiprocessing.get_context("fork").Process(target=doomed, args=(int(count), where))
    fork.start()
    fork.join()
    assert fork.exitcode == -signal.SIGKILL
"""


def run(out, overrides=(), preset="quickstart", **options):
    return fedsys.run(preset, SHORT | dict(overrides), out=out, engine="inprocess", **options)


def break_off(monkeypatch, out, overrides=(), after=5, error=KeyboardInterrupt):
    record = Recorder.record

    def record_and_fail(recorder, metrics, heatmaps):
        record(recorder, metrics, heatmaps)
        if metrics["round"] == after:
            raise error

    with monkeypatch.context() as patched, pytest.raises(error):
        patched.setattr(Recorder, "record", record_and_fail)
        run(out, overrides)


def assert_same_run(resumed, unbroken):
    assert model_bytes(resumed) == model_bytes(unbroken)
    timeless = [
        [{k: v for k, v in row.items() if not k.endswith("_seconds")} for row in read_metrics(run)]
        for run in (resumed, unbroken)
    ]
    assert timeless[0] == timeless[1]
    (events,) = Path(resumed, "tensorboard").iterdir()
    loaded = LegacyEventFileLoader(str(events)).Load()
    steps = [event.step for event in loaded for v in event.summary.value if v.tag == "bytes_up"]
    assert steps == list(range(1, len(timeless[1]) + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("byzantine-cpu", {"strategy.name": "stc", "attack.name": "alie", "model.width": 0.0625}),
        ("fire", {"strategy.name": "topk", "strategy.error_feedback": True, "data.image_size": 16}),
    ],
)
def test_sigkill_at_seeded_moments_changes_nothing(preset, overrides):
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(120, 8, 8, 3), dtype=np.uint8)
    np.savez("data.npz", x=x, y=np.arange(120) % 2)
    settings = {"data.path": "data.npz", "data.image_size": 8, "partition.clients": 8}
    settings |= {"strategy.fraction": 0.75, "rounds": 10, "checkpoint.every": 2, "eval.every": 5}
    settings |= overrides | {"workers": 1, "eval.max_samples": 4, "train.batches": 1}
    moments = random.Random(preset)
    # Among the clients' files of a checkpoint, just before the server's counts, and anywhere.
    deaths = f"{moments.randint(25, 35)}:checkpoint/clients 5:checkpoint/.partial"
    deaths += f" {moments.randint(10, 60)}:broken"
    command = [sys.executable, "-u", "-c", DOOMED, deaths, preset, *words(settings)]
    killed = subprocess.run(command, capture_output=True, text=True)
    assert killed.returncode == 0, killed.stderr
    assert int(re.findall(r"Resuming after round (\d+)", killed.stdout)[-1]) > 0
    resumed = fedsys.run(preset, settings, out="broken", engine="inprocess", resume=True)
    assert_same_run(resumed, fedsys.run(preset, settings, engine="inprocess"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"aggregator.name": "centered-clipping", "train.batches": 1},
        {"aggregator.name": "screening", "aggregator.momentum": 0.5, "partition.clients": 8}
        | {"train.balance": 1, "train.rotate": 10},
        {"strategy.name": "fttq", "data.validation": 0.05},
        {"strategy.name": "fedpaq", "strategy.fraction": 0.5},
        {"strategy.name": "stc", "strategy.fraction": 0.25, "act.enabled": True},
    ],
    ids=str,
)
def test_ctrl_c_leaves_a_folder_that_resumes(monkeypatch, overrides):
    break_off(monkeypatch, "broken", overrides)
    assert_same_run(run("broken", overrides, resume=True), run("unbroken", overrides))


def test_with_no_checkpoint_yet_the_run_starts_over(monkeypatch):
    break_off(monkeypatch, "broken", after=1)
    assert_same_run(run("broken", resume=True), run("unbroken"))


def test_a_full_disk_leaves_a_folder_that_resumes(monkeypatch, cli):
    replace, saves = Path.replace, []

    def fill_up(partial, path):
        saves.extend([path] * (path.name == "server.safetensors"))
        if len(saves) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(partial, path)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", fill_up)
        code, _, err = cli("run", "quickstart", *words(SHORT), "--engine=inprocess", "--out=full")
    assert (code, "No space left" in err, "--resume" in err) == (1, True, True)
    assert cli("run", "full/config.yaml", "--engine=inprocess", "--resume")[0] == 0
    assert_same_run("full", run("unbroken"))


def test_rounds_can_be_raised_and_old_checkpoints_are_cleared():
    run("short", {"rounds": 3})
    assert_same_run(run("short", resume=True), run("long"))
    kept = [path.name for path in Path("short/checkpoint").rglob("*") if path.is_file()]
    assert sorted(kept) == ["6.safetensors"] * 4 + ["server.safetensors"]


def test_the_config_of_a_lengthened_cosine_run_repeats_it():
    run("run", {"rounds": 3, "train.schedule": "cosine"})
    lengthened = run("run", {"train.schedule": "cosine"}, resume=True)
    assert_same_run(lengthened, fedsys.run("run", engine="inprocess"))


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_a_raise_can_be_taken_back(schedule, monkeypatch):
    settings = {"rounds": 3, "train.schedule": schedule}
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        run("run", settings)
        patched.setattr(Recorder, "record", lambda *_: 1 / 0)
        run("run", settings | {"rounds": 2000}, resume=True)
    with pytest.raises(fedsys.InputError, match="rounds was 2000"):
        run("run", settings | {"rounds": 2}, resume=True)
    assert_same_run(run("run", settings, resume=True), run("unbroken", settings))


@pytest.mark.parametrize("change", [{"train.lr": 0.2}, {"rounds": 1}, {"attack.name": "ipm"}])
def test_any_other_change_is_refused_by_name(change):
    before = model_bytes(run("run", {"rounds": 2}))
    with pytest.raises(fedsys.InputError, match=next(iter(change))):
        run("run", {"rounds": 2} | change, resume=True)
    assert model_bytes(run("run", {"rounds": 2, "workers": 1}, resume=True)) == before


def test_data_may_move_but_not_change():
    x = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype=np.uint8)
    for name, pixels in [("here", x), ("moved", x), ("other", 255 - x)]:
        np.savez(name, x=pixels, y=np.arange(40) % 10)
    run("run", {"data.path": "here.npz", "rounds": 2})
    with pytest.raises(fedsys.InputError, match="other data"):
        run("run", {"data.path": "other.npz"}, resume=True)
    assert run("run", {"data.path": "moved.npz"}, resume=True).metrics["round"] == 6


def test_two_writers_cannot_share_a_folder():
    with lock_folder(Path("run")), pytest.raises(fedsys.InputError, match="Another process"):
        run("run", resume=True)


def test_a_newer_format_is_refused():
    summary = run("run", {"rounds": 1}).path / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    for attempt in (lambda: run("run", resume=True), lambda: fedsys.load("run")):
        with pytest.raises(fedsys.InputError, match=r"format 99.*Upgrade"):
            attempt()


def test_model_init_starts_from_an_earlier_model():
    earlier = fedsys.load(run("earlier", {"rounds": 2}))
    still = {"model.init": "earlier", "train.lr": 1e-30, "rounds": 1, "seed": 1}
    assert all(map(torch.equal, fedsys.load(run("same", still)).parameters(), earlier.parameters()))

    x = np.random.default_rng(0).integers(256, size=(40, 8, 8, 1), dtype=np.uint8)
    np.savez("three.npz", x=x, y=np.arange(40) % 3)
    other = fedsys.load(run("other", still | {"data.name": "folder", "data.path": "three.npz"}))
    assert other.readout.out_features == 3
    assert all(map(torch.equal, other.layers.parameters(), earlier.layers.parameters()))
    with pytest.raises(fedsys.InputError, match=r"model\.init.*another network"):
        run("wider", still | {"model.width": 0.5})


def test_min_replies_may_change_only_where_it_decides_no_simulated_result(tmp_path):
    stored = shutil.copytree(ROOT / "tests/app/format-2/frozen", Path("stored"))  # it has 1
    unset = {"deploy.min_replies": None, "rounds": 5}
    assert fedsys.run(stored, unset, engine="inprocess", resume=True).metrics["round"] == 5
    with pytest.raises(fedsys.InputError, match=r"deploy\.min_replies was None and is now 2"):
        fedsys.run(stored, {"deploy.min_replies": 2}, engine="inprocess", resume=True)

    site = three(tmp_path)
    site.run("rounds=1 deploy.min_replies=3")
    assert len(site.run("rounds=2 deploy.min_replies=1", resume=True)) == 2
