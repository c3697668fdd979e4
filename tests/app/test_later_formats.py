"""format-2 and format-3 have run folders as their releases saved them. None is written again.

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

ANSWERS = {
    file.parent / name: answers
    for file in sorted(Path(__file__).parent.glob("format-[2-9]/answers.json"))
    for name, answers in json.loads(file.read_text()).items()
}


def title(saved):
    return f"{saved.parent.name}-{saved.name}"


@pytest.mark.parametrize("saved", [run for run in ANSWERS if "logits" in ANSWERS[run]], ids=title)
def test_it_predicts_and_scores_as_it_did(saved):
    logits = fedsys.load(saved)(torch.linspace(0, 1, 128).view(2, 1, 8, 8))
    assert_close(logits, torch.tensor(ANSWERS[saved]["logits"]), atol=1e-4, rtol=0)
    then = read_metrics(saved)[-1]
    assert fedsys.evaluate(saved)["loss"] == pytest.approx(then["loss"], abs=1e-3)


@pytest.mark.parametrize("saved", ANSWERS, ids=title)
def test_it_resumes_to_the_model_that_its_release_came_to(saved):
    run = shutil.copytree(saved, Path("run"))
    fedsys.run(run, {"rounds": 5}, engine="inprocess", resume=True)
    resumed = fedsys.run(run, {"rounds": 6}, engine="inprocess", resume=True).metrics
    assert [(row["round"], row["rejected"]) for row in read_metrics(run)] == [
        (number, 0) for number in range(1, 7)
    ]
    # On another processor a rounding can flip a spike.
    margin = 0.01 if saved.name == "spiking" else 1e-4
    assert resumed["loss"] == pytest.approx(ANSWERS[saved]["loss_after_6_rounds"], abs=margin)
