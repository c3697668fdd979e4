"""Tasks other than classification, from their arrays to a model in use."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from runs import model_bytes, read_metrics

import fedsys
from fedsys.tasks import Objective

BASE = {"data.name": "folder", "data.path": "data.npz", "data.image_size": 8, "rounds": 4}
BASE |= {"partition.kind": "iid", "partition.clients": 4, "model.width": 0.25, "workers": 1}
BASE |= {"train.epochs": 3, "train.batch_size": 10}
TWIN = {"model.name": "cnn", "model.stretch": False}
SPIKING = {"model.name": "spiking-cnn", "model.steps": 4, "encoder.name": "direct"}
HEADLINES = {"multilabel": "mean_average_precision", "regression": "r2"}


def save(task):
    """Each of two corners is lit or not."""
    rng = np.random.default_rng(0)
    lit = rng.integers(2, size=(200, 2))
    pixels = rng.integers(40, size=(200, 8, 8, 3))
    pixels[:, 3:5, 3:5] = 255
    pixels[:, :3, :3] += 200 * lit[:, 0, None, None, None]
    pixels[:, 5:, 5:] += 200 * lit[:, 1, None, None, None]
    np.savez(
        "data.npz", x=pixels.astype(np.uint8), y=lit if task == "multilabel" else lit @ [1, -1]
    )
    Image.fromarray(pixels[lit @ [1, -1] == 1][0].astype(np.uint8)).save("first.png")


def run(task, settings, **more):
    save(task)
    return fedsys.run(
        "quickstart", BASE | {"task.name": task} | settings, engine="inprocess", **more
    ).path


@pytest.mark.parametrize("model", [TWIN, SPIKING], ids=["twin", "spiking"])
@pytest.mark.parametrize("task", HEADLINES)
def test_it_is_learnt_predicted_and_exported(task, model, cli):
    folder, headline = run(task, model | {"train.lr": 0.02}), HEADLINES[task]
    score = read_metrics(folder)[-1][headline]
    assert score > 0.8 and fedsys.evaluate(folder)[headline] == pytest.approx(score)
    _, answer, *_ = cli("predict", folder, "first.png")[1].split("\t")
    assert answer == "0" if task == "multilabel" else float(answer) == pytest.approx(1, abs=0.5)
    if model == TWIN:
        report = fedsys.export(folder, "model.onnx")
        assert report["agreement"] == 1 and report[headline] == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("task", HEADLINES)
@pytest.mark.parametrize(
    "more",
    [{"strategy.name": name} for name in ("topk", "stc", "fedpaq", "fttq", "ef21")]
    + [{"aggregator.name": "median", "attack.name": "alie"}, {"act.enabled": True}],
    ids=str,
)
def test_it_resumes_under_any_method(task, more):
    settings = TWIN | more | {"rounds": 2, "train.epochs": 1, "train.schedule": "constant"}
    run(task, settings | {"rounds": 1}, out="parts")
    run(task, settings, out="parts", resume=True)
    assert model_bytes("parts") == model_bytes(run(task, settings))


@pytest.mark.parametrize(
    "setting",
    [
        "attack.name=label-flip",
        "attack.name=backdoor",
        "partition.kind=dirichlet",
        "train.balance=1.0",
    ],
)
def test_what_needs_classes_is_refused_by_name(setting):
    with pytest.raises(fedsys.InputError, match=f"{setting} needs classes"):
        run("regression", TWIN | dict([setting.split("=")]))


def test_measurements_are_not_taken_for_classes():
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=np.zeros((442, 8, 8, 3), np.uint8), y=rng.integers(25, 346, 442))
    with pytest.raises(fedsys.InputError, match=r"task\.name=regression"):
        fedsys.run("quickstart", BASE, engine="inprocess")


class Median(Objective):
    targets = "numbers"
    headline = "near"

    def loss(self, outputs, targets):
        return (outputs - targets).abs().mean(1)

    def tally(self, outputs, targets):
        return {"near": ((outputs - targets).abs() < 0.5).sum()}

    def scores(self, tally):
        return {"near": tally["near"] / tally["count"]}


def test_a_task_of_ones_own():
    folder = run(Median, TWIN | {"train.lr": 0.02})
    assert read_metrics(folder)[-1]["near"] > 0.9
    picture = torch.tensor(np.array(Image.open("first.png"))).movedim(2, 0)[None] / 255
    assert fedsys.load(folder)(picture).item() == pytest.approx(1, abs=0.5)
    assert "near" in Path(folder, "run.log").read_text()
