"""Whole runs in this process."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from federation import random_images
from runs import TINY, model_bytes, read_metrics, words
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedsys
from fedsys.data import Data
from fedsys.runs.folder import FORMAT
from fedsys.runs.recorder import Recorder


def run(overrides=(), **options):
    return fedsys.run("quickstart", TINY | dict(overrides), engine="inprocess", **options)


@pytest.mark.slow
def test_the_quickstart_learns_and_its_model_loads(cli):
    code, out, _ = cli(
        "run", "quickstart", "rounds=5", "eval.every=5", "--engine=inprocess", "--out=my run"
    )
    final = read_metrics("my run")[-1]
    assert code == 0
    assert final["accuracy"] >= 0.9
    assert " left" in out
    assert f"{final['accuracy']:.2%}" in out
    assert out.endswith(f"{Path('my run').absolute()}\n")

    images, labels = Data(image_size=16).load(0).test.tensors()
    hits = fedsys.load("my run")(images).argmax(1) == labels
    assert float(hits.double().mean()) == pytest.approx(final["accuracy"])


def test_the_run_folder_holds_what_the_docs_say():
    result = run({"rounds": 3, "eval.every": 2, "train.epochs": 2, "strategy.fraction": 0.5})
    assert result.path.parent == Path("runs").absolute()
    assert {path.name for path in result.path.iterdir()} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "model.safetensors", "headline.txt"),
        *("tensorboard", "run.log", "checkpoint", ".lock"),
    }
    rows = read_metrics(result)
    assert [(row["round"], "accuracy" in row) for row in rows] == [(1, False), (2, True), (3, True)]
    assert {(row["samples"], row["rejected"]) for row in rows} == {(2 * 24 * 2, 0)}
    assert all(row["bytes_up"] == row["bytes_down"] > 0 < row["train_seconds"] for row in rows)
    summary = json.loads((result.path / "summary.json").read_text())
    assert summary["metrics"] == rows[-1] == result.metrics
    assert (summary["format"], summary["versions"]["torch"]) == (
        FORMAT,
        torch.__version__.split("+")[0],
    )


def test_curves_can_be_read_while_the_run_goes_on(monkeypatch):
    record, seen = Recorder.record, []

    def record_and_look(recorder, metrics, heatmaps):
        record(recorder, metrics)
        board = EventAccumulator("live/tensorboard").Reload()
        for tag in ("accuracy", "loss", "bytes_up", "spike_rate/conv1", "energy_uj/snn_int"):
            assert board.Scalars(tag)[-1].value == pytest.approx(metrics[tag])
        seen.append([event.step for event in board.Scalars("accuracy")])

    monkeypatch.setattr(Recorder, "record", record_and_look)
    run(out="live")
    assert seen == [[1], [1, 2]]


def test_a_seed_and_a_saved_config_repeat_a_run_on_any_number_of_workers():
    first = run({"workers": 1, "strategy.fraction": 0.75})
    torch.rand(5)
    again = fedsys.run(first.path / "config.yaml", {"workers": 3}, engine="inprocess")
    assert model_bytes(again) == model_bytes(first)
    assert again.metrics["loss"] == first.metrics["loss"]
    assert model_bytes(run({"seed": 1, "strategy.fraction": 0.75})) != model_bytes(first)


@pytest.mark.parametrize(
    "overrides",
    [
        *({"encoder.name": name} for name in ("nrfe", "gaussian", "rate", "direct")),
        {"model.name": "cnn"},
        {"model.fused": False},
        {"partition.clients": 1},
        {"partition.kind": "balanced"},
        {"partition.kind": "dirichlet", "partition.alpha": 0.01},
        {"data.train_noise": 0.1},
    ],
    ids=str,
)
def test_every_choice_trains(overrides):
    rows = read_metrics(run({"rounds": 4, "eval.every": 4, "train.epochs": 4} | overrides))
    assert rows[-1]["train_loss"] < 0.9 * rows[0]["train_loss"]


def test_a_robust_rule_saves_a_run_that_an_attack_ruins():
    attacked = {"partition.clients": 8, "partition.max_samples": 96, "rounds": 6, "eval.every": 6}
    attacked |= {"model.name": "cnn", "attack.name": "sign-flip", "attack.scale": 5}
    attacked |= {"eval.max_samples": None}
    assert run(attacked).metrics["accuracy"] < 0.3
    defended = run(attacked | {"aggregator.name": "multi-krum"}).metrics
    assert defended["accuracy"] > 0.7
    assert (defended["attackers"], defended["selected_attackers"]) == (2, 0)


def test_top_k_sends_under_a_sixth_of_the_bytes_on_byzantine_cpu():
    images = random_images(8, side=32)
    x, y = images.pixels, images.labels
    np.savez("tiny.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    overrides = {"data.path": "tiny.npz", "partition.clients": 2, "rounds": 1}
    dense, sparse = (
        fedsys.run("byzantine-cpu", overrides | {"strategy.name": name}, engine="inprocess").metrics
        for name in ("fedavg", "topk")
    )
    assert 6 < dense["bytes_up"] / sparse["bytes_up"] < 10


def test_dropped_replies_are_logged_and_the_run_goes_on():
    result = run({"attack.name": "noise", "attack.std": 1e39})
    assert [row["rejected"] for row in read_metrics(result)] == [1, 1]
    assert (result.path / "run.log").read_text().count("holds NaN or infinity") == 2


def test_a_validation_split_is_scored_beside_the_test_set_or_in_its_place():
    held_out = {"data.validation": 0.2, "model.name": "cnn"}
    beside = run(held_out).metrics
    instead = run(held_out | {"eval.split": "validation"}).metrics
    assert instead["loss"] == beside["validation_loss"] != beside["loss"]


def test_no_tensor_piles_up_over_the_rounds(monkeypatch):
    record, counts = Recorder.record, []

    def record_and_count(recorder, metrics, heatmaps):
        record(recorder, metrics)
        if metrics["round"] % 4 == 0:
            gc.collect()
            counts.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))

    monkeypatch.setattr(Recorder, "record", record_and_count)
    run({"rounds": 12, "eval.every": 4, "workers": 1, "checkpoint.every": 1})
    assert counts[2] <= counts[0]


@pytest.mark.parametrize("model", ["spiking-cnn", "cnn"])
@pytest.mark.parametrize("rounds", [1, 20])
def test_a_model_that_turns_nan_stops_the_run_and_says_so(cli, model, rounds):
    overrides = TINY | {"train.lr": 1e30, "train.epochs": 3, "rounds": rounds, "model.name": model}
    code, _, err = cli("run", "quickstart", *words(overrides), "--engine=inprocess", "--out=nan")
    assert code == 1
    assert "NaN" in err
    assert "train.lr" in err
    assert len(read_metrics("nan")) <= 3
    assert not Path("nan/model.safetensors").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["quikstart"], "Did you mean 'quickstart'?"),
        (["missing.yaml"], "There is no config file missing.yaml"),
        (["quickstart", "--engine", "rey"], "Did you mean 'ray'?"),
        (["quickstart", "partition.clients=5000"], "Lower partition.clients"),
        (["quickstart", "aggregator.name=krum"], "2f + 3 = 5 clients"),
        (["quickstart", "attack.name=ipm", "attack.fraction=0.1"], "is no attacker"),
        (["byzantine-cpu", "data.path=."], "cifar-10-batches-py"),
        (["traffic-signs", "data.path=nowhere.npz"], "nowhere.npz: No such file"),
        (["traffic-signs", "data.path=."], "Its layout: Training/"),
    ],
)
def test_bad_input_exits_2_and_leaves_no_folder(cli, args, message):
    code, _, err = cli("run", *args)
    assert code == 2
    assert message in err
    assert not list(Path().iterdir())


def test_an_earlier_run_is_never_overwritten(cli):
    before = model_bytes(run(out="taken"))
    code, _, err = cli("run", "quickstart", "seed=1", "--out", "taken")
    assert code == 2
    assert "already holds a run" in err
    assert model_bytes("taken") == before


def test_load_names_what_is_wrong_with_a_folder():
    with pytest.raises(fedsys.InputError, match="no finished run"):
        fedsys.load("nowhere")
    folder = run().path
    (folder / "model.safetensors").write_bytes(model_bytes(folder)[:100])
    with pytest.raises(fedsys.InputError, match="damaged"):
        fedsys.load(folder)
    (folder / "summary.json").write_text('{"format": 99}')
    with pytest.raises(fedsys.InputError, match="Upgrade fedsys"):
        fedsys.load(folder)


def test_list_shows_presets_and_choices(cli):
    code, out, _ = cli("list")
    assert code == 0
    assert {"quickstart", "traffic-signs", "belgiumts", "nrfe", "dirichlet"} <= set(out.split())


@pytest.mark.slow
def test_the_science_imports_without_flower_or_ray():
    script = (
        "import sys, attacks, fedsys.models; sys.exit(bool({'flwr', 'ray'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
