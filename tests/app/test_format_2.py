"""format-2 has run folders as the second release saved them. They are never written again.

answers.json is what that release gave: each model's logits, and its loss after a resume.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from runs import read_metrics
from torch.testing import assert_close

import fedsys

SAVED = Path(__file__).with_name("format-2")
ANSWERS = json.loads((SAVED / "answers.json").read_text())


@pytest.mark.parametrize("name", ["spiking", "frozen"])
def test_it_predicts_and_scores_as_it_did(name):
    logits = fedsys.load(SAVED / name)(torch.linspace(0, 1, 128).view(2, 1, 8, 8))
    assert_close(logits, torch.tensor(ANSWERS[name]["logits"]), atol=1e-4, rtol=0)
    then = read_metrics(SAVED / name)[-1]
    assert fedsys.evaluate(SAVED / name)["loss"] == pytest.approx(then["loss"], abs=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_it_resumes_to_the_model_that_its_release_came_to(name):
    run = shutil.copytree(SAVED / name, Path("run"))
    fedsys.run(run, {"rounds": 5}, engine="inprocess", resume=True)
    resumed = fedsys.run(run, {"rounds": 6}, engine="inprocess", resume=True).metrics
    assert [(row["round"], row["rejected"]) for row in read_metrics(run)] == [
        (number, 0) for number in range(1, 7)
    ]
    # On another processor a rounding can flip a spike.
    margin = 0.01 if name == "spiking" else 1e-4
    assert resumed["loss"] == pytest.approx(ANSWERS[name]["loss_after_6_rounds"], abs=margin)
