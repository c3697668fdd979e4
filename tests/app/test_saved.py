"""The fire preset on drawn pictures, and the commands that take a finished run."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from runs import TINY, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedsys
from fedsys.app.saved import open_run
from fedsys.data import Data
from fedsys.data.readers.pictures import File, read_picture
from fedsys.studies import figures
from fedsys.studies.results import read_all

SMALL = {"data.image_size": 32, "model.width": 0.5, "partition.clients": 3, "train.batch_size": 4}
SMALL |= {"workers": 1}
BRIEF = {"data.image_size": 16, "train.batch_size": 8, "act.fisher_samples": 2}


def draw(seed, burning, corner=None):
    """Green noise, with an orange patch if it burns."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers([60, 160, 60], size=(48, 64, 3), dtype=np.uint8)
    row, column = corner or rng.integers(32, size=2)
    if burning:
        pixels[row : row + 16, column : column + 16] = (255, 120, 0)
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for burning, name in enumerate(["no_fire", "fire"]):
        (root / name).mkdir()
        for seed in range(50):
            draw(seed, burning).save(root / name / f"{seed}.png")
    return root


def train(pictures, overrides, out=None):
    overrides = SMALL | {"data.path": pictures} | overrides
    return fedsys.run("fire", overrides, engine="inprocess", out=out)


@pytest.fixture(scope="module")
def run(pictures, tmp_path_factory):
    return train(pictures, {"rounds": 10}, tmp_path_factory.mktemp("run"))


def test_the_fire_preset_learns_and_reports(run):
    metrics = run.metrics
    assert metrics["accuracy"] >= 0.95
    assert (metrics["symbols"], metrics["picture_values"]) == (16, 32 * 32 * 3)
    total = sum(row["modelled_delay"] for row in read_metrics(run))
    assert metrics["modelled_objective"] == pytest.approx(metrics["loss"] + 1e-3 * total)
    assert metrics["bytes_up"] < 0.9 * metrics["bytes_down"]
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [image.step for image in board.Images("esc")] == [5, 10]


@pytest.mark.parametrize("strategy", ["fedavg", "topk", "stc", "fedpaq", "fttq"])
@pytest.mark.parametrize("uplink_hz", [1e6, 1e4])
def test_every_device_meets_a_deadline(pictures, strategy, uplink_hz):
    shared = {"rounds": 3, "strategy.name": strategy, "delay.uplink_hz": uplink_hz}
    shared |= {"delay.cpu_hz": [2e7, 2e7, 1e7], "train.batch_size": 16}
    unlimited = train(pictures, shared | {"act.enabled": False, "rounds": 2})
    deadline = 0.5 * unlimited.metrics["modelled_delay"]
    limits = {"act.deadline": deadline, "delay.d_max": deadline, "act.fisher_samples": 2}
    for row in read_metrics(train(pictures, shared | limits)):
        assert row["late"] == row["rejected"] == 0
        assert row["modelled_delay"] > 0.8 * deadline


@pytest.mark.parametrize(
    "overrides",
    [
        {"partition.clients": 1},
        {"partition.kind": "iid", "partition.clients": 4},
        {"act.clusters": 9},
        {
            "act.freeze": "layers",
            "algorithm.name": "scaffold",
            "train.momentum": 0,
            "train.lr": 0.1,
        },
        {"act.freeze": "layers", "act.deadline": 0.01, "model.pooling": "max+mean"},
        {"model.channel": "rayleigh"},
        {"model.name": "spiking-cnn", "model.steps": 2},
        *(
            {"strategy.name": name, "attack.name": attack, "partition.clients": 5}
            | {"aggregator.name": "multi-krum", "data.validation": 0.1}
            for name, attack in [("stc", "alie"), ("fttq", "minmax"), ("fedpaq", "noise")]
        ),
    ],
    ids=str,
)
def test_act_goes_with_anything(pictures, overrides):
    rows = read_metrics(train(pictures, BRIEF | {"rounds": 4} | overrides))
    assert not any(row["rejected"] for row in rows)
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]


def test_a_device_that_is_measured_slow_freezes_its_first_layers(pictures):
    slow = {"act.freeze": "layers", "act.speeds": "measured", "delay.slowdown": [1, 1, 1000]}
    first, second = read_metrics(
        train(pictures, BRIEF | slow | {"rounds": 2, "partition.ratio": 1})
    )
    assert first["measured_seconds"] == first["device/2/measured_seconds"] > first["train_seconds"]
    assert second["modelled_device_delay/2"] < 0.8 * second["modelled_device_delay/0"]
    with pytest.raises(fedsys.InputError, match=r"needs act\.freeze=layers"):
        train(pictures, {"act.speeds": "measured"})


def test_the_alarm_threshold_is_kept_with_the_model_and_decides_predictions(pictures, cli):
    eager = {"data.validation": 0.3, "eval.false_alarms": 0.5, "model.snr_db": -5}
    run = train(pictures, BRIEF | {"rounds": 3} | eager)
    threshold = run.metrics["alarm_threshold"]
    held_out = fedsys.evaluate(run, {"eval.split": "validation"})
    assert held_out["alarm_threshold"] == threshold
    assert 0 < held_out["false_alarms"] <= 0.5
    assert fedsys.evaluate(run)["alarm_recall"] == run.metrics["alarm_recall"]

    paths = sorted(pictures.glob("*/1*.png"))
    classifier, _ = open_run(run)
    logits = torch.cat([classifier.model(classifier.input(Image.open(path))) for path in paths])
    leads = (logits[:, 1] - logits[:, 0]).tolist()
    lines = cli("predict", run.path, *paths)[1].splitlines()[-len(paths) :]
    assert [line.split("\t")[1] == "fire" for line in lines] == [lead > threshold for lead in leads]
    assert [lead > threshold for lead in leads] != [lead > 0 for lead in leads]


def test_each_link_is_scored_and_drawn(pictures, run):
    links = {"eval.links": ["semantic", "answer", "webp"], "data.validation": 0.1, "rounds": 1}
    tuned = train(pictures, links | {"model.init": run.path, "train.webp": True, "train.lr": 1e-3})
    accuracy = {
        (row["link"], row["snr_db"], row["symbols"]): row["accuracy"]
        for row in tuned.metrics["links"]
        if row["channel"] == "awgn"
    }
    assert accuracy["semantic", 10, 8] == pytest.approx(tuned.metrics["accuracy"], abs=0.05)
    assert accuracy["semantic", -20, 8] < 0.75 < accuracy["answer", -10, 32]
    assert accuracy["webp", 10, 32] < 0.75 < accuracy["webp", 10, 16384]
    (shown,) = figures.draw_links(read_all([tuned.path]))
    assert [len(axes.lines) for axes in shown.figure.axes] == [4, 4, 3, 3]
    with pytest.raises(fedsys.InputError, match=r"webp needs .* data\.validation"):
        train(pictures, {"eval.links": ["webp"]})


def test_impossible_timing_is_named(pictures):
    with pytest.raises(fedsys.InputError, match=r"cannot meet act\.deadline"):
        train(pictures, {"act.deadline": 1e-6})
    with pytest.raises(fedsys.RunError, match=r"raise delay\.d_max"):
        train(pictures, {"delay.d_max": 1e-6})


def test_evaluate_repeats_the_run_and_follows_noise_snr_and_data(run, cli):
    assert fedsys.evaluate(run)["loss"] == run.metrics["loss"]
    for worse in ("model.snr_db=-20", "data.test_noise=1"):
        assert json.loads(cli("evaluate", run.path, worse, "--json")[1])["accuracy"] < 0.85
    for name, burning in [
        ("other/fire/a.png", 1),
        ("other/calm/a.png", 0),
        ("other/calm/b.png", 1),
    ]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        draw(99, burning).save(name)
    assert fedsys.evaluate(run, "data.path=other", whole=True)["confusion"] == [[1, 1], [0, 1]]
    for mistake, message in [("rounds=3", "does not read"), ("data.name=digits", "other classes")]:
        code, _, err = cli("evaluate", run.path, mistake)
        assert (code, message in err) == (2, True)


def test_evaluate_scores_the_whole_test_set_however_the_run_was_tuned():
    tuned = {"data.validation": 0.1, "eval.split": "validation", "eval.max_samples": 32}
    tuned |= {"encoder.name": "nrfe", "train.epochs": 2}
    first = fedsys.run("quickstart", TINY | tuned, engine="inprocess")
    result = fedsys.run(first.path / "config.yaml", {"train.batches": 12}, engine="inprocess")
    assert np.sum(fedsys.evaluate(result)["confusion"]) == 359
    assert np.sum(fedsys.evaluate(result, whole=True)["confusion"]) == 1797
    again = fedsys.evaluate(result, "eval.split=validation eval.max_samples=32")
    assert again["spike_rate/conv1"] == result.metrics["spike_rate/conv1"]


def test_a_deadline_helps_a_device_whose_link_is_slow(pictures):
    shared = {"rounds": 2, "delay.uplink_hz": [1e6, 1e6, 1e3]}
    deadline = 0.6 * train(pictures, shared | {"act.enabled": False}).metrics["modelled_delay"]
    rows = read_metrics(train(pictures, shared | {"act.deadline": deadline}))
    assert all(0.8 * deadline < row["modelled_delay"] <= deadline for row in rows)


def test_a_picture_gives_the_same_tensor_in_training_and_in_predict(run, pictures):
    train_images = Data(name="fire", path=pictures, image_size=32).load(0).train.tensors()[0]
    inputs = [
        open_run(run)[0].input(read_picture(File.on_disk(p))) for p in pictures.glob("fire/?.png")
    ]
    assert any((train_images == x).flatten(1).all(1).any() for x in inputs)


def test_predict_names_what_it_cannot_read_and_does_the_rest(run, cli):
    draw(99, True).save("огонь 1.jpg")
    draw(99, False).save("two\nlines.png")
    Path("broken.png").write_text("no picture")
    code, out, err = cli(
        "predict", run.path, "broken.png", "огонь 1.jpg", "gone.png", "two\nlines.png"
    )
    lines = [line.split("\t") for line in out.splitlines()]
    assert code == 2
    assert [line[:2] for line in lines] == [
        ["огонь 1.jpg", "fire"],
        ['"two\\nlines.png"', "no_fire"],
    ]
    assert all(0.5 < float(line[2]) <= 1 for line in lines)
    assert "broken.png is damaged" in err
    assert "gone.png cannot be read" in err


def test_predict_takes_the_pictures_in_a_folder(run, cli):
    Path("new/night").mkdir(parents=True)
    Path("empty").mkdir()
    draw(99, True).save("new/night/a.png")
    draw(99, False).save("new/b.JPG")
    for clutter in ("notes.txt", "._b.JPG"):
        Path("new", clutter).write_text("no picture")
    code, out, err = cli("predict", run.path, "new", "empty")
    assert [line.split("\t")[:2] for line in out.splitlines()] == [
        [str(Path("new/b.JPG")), "no_fire"],
        [str(Path("new/night/a.png")), "fire"],
    ]
    assert (code, err.splitlines()[0]) == (2, "Error: empty is a folder with no pictures in it.")


def test_a_run_names_its_positive_class_and_warns_if_it_has_only_one_answer(cli):
    for name in ("calm", "smoke"):
        Path("alike", name).mkdir(parents=True)
        for number in range(20):
            draw(0, False).save(f"alike/{name}/{number}.png")
    words = "data.name=folder data.path=alike data.image_size=8 rounds=1 model.name=cnn"
    _, out, err = cli("run", "quickstart", *words.split(), "--engine", "inprocess", "--out", "r")
    assert "the model takes every sample for " in out + err
    assert "of the second class, smoke." in out
    assert "of the second class, smoke." in cli("evaluate", "r")[1]


def test_explain_writes_panels_at_the_pictures_size_that_point_at_the_fire(run, cli):
    picture = draw(99, True, corner=(30, 40)).resize((192, 144))
    picture.save("camera.png")
    code, out, _ = cli("explain", run.path, "camera.png", "gone.png", "camera.png", "--out", "maps")
    assert code == 2
    assert [line.split("\t")[3] for line in out.splitlines()] == ["maps/camera", "maps/camera-2"]
    panels = {path.stem: Image.open(path) for path in Path("maps/camera").iterdir()}
    assert set(panels) == {"combined", *(f"feature-{n}" for n in range(1, 9))}
    assert {panel.size for panel in panels.values()} == {(192, 144)}
    assert Image.open("maps/camera.explained.png").width > 5 * 256
    tint = np.asarray(panels["combined"]) - 0.55 * np.asarray(picture)
    warmth = tint[..., 0] - tint[..., 2]
    assert warmth[90:138, 120:168].mean() > warmth[20:70, :70].mean() + 30


@pytest.mark.parametrize("model", ["spiking-cnn", "cnn"])
def test_the_commands_serve_every_model(cli, model):
    result = fedsys.run("quickstart", TINY | {"model.name": model}, engine="inprocess")
    draw(0, True).save("colour.png")
    predicted = cli("predict", result.path, "colour.png")[1].splitlines()[-1]
    code, explained, _ = cli("explain", result.path, "colour.png")
    assert code == 0
    assert explained == f"{predicted}\t{result.path / 'explanations' / 'colour'}\n"
    assert fedsys.evaluate(result, {"eval.max_samples": 32})["loss"] == result.metrics["loss"]
