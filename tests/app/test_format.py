"""format-1 is a run folder as the first release saved it. It is never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import read_metrics

import fedsys
from fedsys.data import Data
from fedsys.experiment.resolution import resolve
from fedsys.runs.folder import RunFolder
from fedsys.studies.results import read_all


@pytest.fixture
def saved():
    return shutil.copytree(Path(__file__).with_name("format-1"), Path("saved"))


def test_it_opens_and_scores_as_it_did(saved):
    then, now = read_metrics(saved)[-1], fedsys.evaluate(saved)
    # On another processor a rounding can flip a spike.
    assert now["accuracy"] == pytest.approx(then["accuracy"], abs=0.01)
    assert now["loss"] == pytest.approx(then["loss"], abs=0.01)
    assert f"{100 * then['accuracy']:.2f}" in fedsys.report(saved).read_text("utf-8")


def test_a_setting_that_came_later_does_not_make_it_look_stale(saved):
    Path("study.yaml").write_text("extends: saved/config.yaml")
    name = f"seed={resolve(saved).seed}"
    shutil.copytree(saved, Path("sweep", name))
    manifest = {"format": 1, "study": "study", "runs": [{"folder": name, "choices": {}}]}
    Path("sweep/sweep.json").write_text(json.dumps(manifest))
    fedsys.sweep("study.yaml", out="sweep")
    assert Path("sweep", name, "summary.json").read_bytes() == (saved / "summary.json").read_bytes()

    again = RunFolder(shutil.copytree(saved, Path("again")))
    again.save_config(resolve(saved, {"seed": 9}).as_config())  # as a run of today writes it
    assert "server_optimizer" in again.config.read_text()
    assert [len(group.runs) for group in read_all([saved, again.path])] == [2]


def test_it_predicts(saved, cli):
    digits = Data(image_size=8).load(0).test.subsampled(20)
    for number, pixels in enumerate(digits.pixels):
        Image.fromarray(pixels.squeeze()).save(f"{number}.png")
    code, out, _ = cli("predict", saved, *(f"{number}.png" for number in range(20)))
    assert code == 0
    assert np.mean([int(line.split("\t")[1]) for line in out.splitlines()] == digits.labels) >= 0.6


def test_it_resumes_with_what_its_clients_and_server_remembered(saved):
    before = read_metrics(saved)
    more = {"rounds": len(before) + 1}
    resumed = fedsys.run(saved / "config.yaml", more, engine="inprocess", resume=True).metrics
    assert read_metrics(saved) == [*before, resumed]
    assert resumed["rejected"] == 0
    assert resumed["accuracy"] > before[-1]["accuracy"] - 0.1
    # STC sends a step, and not the model, only to a client that the server knows to be in step.
    assert resumed["bytes_down"] == pytest.approx(before[-1]["bytes_down"], rel=0.1)
    assert resumed["modelled_total_delay"] > before[-1]["modelled_total_delay"]
