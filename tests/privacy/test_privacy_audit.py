"""The audit finds nothing in a sound run, and refutes one whose clipping or noise is gone."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta

import fedsys
from fedsys.parts.randomness import Secret
from fedsys.privacy import clients, samples
from fedsys.privacy.canaries import bound_epsilon, refute
from fedsys.studies import privacy_audit

BASE = "model.name=mlp model.depth=0 train.momentum=0 workers=1 eval.every=100 privacy.epsilon=0.5"
LEVELS = {
    "sample": "partition.clients=1 rounds=1 train.batch_size=1500 train.batches=10 "
    "privacy.clip=0.01 train.lr=30",
    "client": "rounds=2 train.batches=1 privacy.clip=0.01",
}


def audit(words):
    folder = fedsys.audit("quickstart", words.split(), privacy=True, out="audit")
    return json.loads((folder / "privacy.json").read_text())


def test_the_bound_is_the_papers():
    """Steinke et al. have 2.675 for the Gaussian mechanism of their Section 7."""
    assert refute(1439, 1510, 100_000, 1e-5, 0.05) == pytest.approx(2.675, abs=0.003)


def test_with_no_delta_it_is_clopper_and_pearsons():
    chance = beta.ppf(0.05, 75, 26)
    assert refute(75, 100, 100, 0, 0.05) == pytest.approx(math.log(chance / (1 - chance)), abs=2e-3)


def test_randomised_response_is_seldom_given_more_than_its_epsilon():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(20):
        coins = rng.random(400) < 0.5
        answers = coins ^ (rng.random(400) < 1 / (1 + math.e))
        bounds.append(bound_epsilon(answers + rng.random(400), coins, 0).epsilon)
    assert sum(bound > 1 for bound in bounds) <= 2
    assert np.median(bounds) > 0.6


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("fault", [None, "no clipping", "little noise"])
def test_the_bound_is_under_the_claim_unless_the_run_is_broken(level, fault, monkeypatch):
    monkeypatch.setattr(privacy_audit, "examine_updates", lambda *_: {})
    normal, sum_clipped = Secret.normal, samples.sum_clipped
    if fault == "little noise":
        monkeypatch.setattr(Secret, "normal", lambda self, count: normal(self, count) / 300)
    elif fault:
        monkeypatch.setattr(clients, "clip_update", lambda update, clip: update)
        monkeypatch.setattr(clients.Clipping, "finish", lambda *_: None)
        monkeypatch.setattr(samples, "sum_clipped", lambda *own: sum_clipped(*own[:3], 1e9))
    more = "train.lr=0.5" if fault == "no clipping" else ""
    data = "data.image_size=32"
    found = audit(f"{BASE} {data} privacy.level={level} {LEVELS[level]} {more}")
    assert 0.49 < found["claimed_epsilon"] <= 0.5
    assert (found["epsilon_lower_bound"] > 0.5) == bool(fault)


def test_an_open_run_gives_away_labels_and_pictures_and_a_private_one_does_not(cli):
    words = "model.name=mlp model.depth=1 rounds=1 workers=1 data.image_size=8 partition.clients=8"
    words += " partition.kind=dirichlet partition.alpha=0.3 train.batches=1 train.batch_size=128"
    code, out, _ = cli("audit", "quickstart", *words.split(), "--privacy", "--out", "open")
    assert (code, "The run promises no privacy" in out) == (0, True)
    found = json.loads(Path("open/privacy.json").read_text())
    assert found["class_shares_correlation"] > 0.95
    assert found["labels_read"] == found["labels"] == 12
    assert found["rebuilt_correlation"] > max(0.9, found["rebuilt_correlation_with_others"] + 0.1)

    hidden = audit(f"{words} privacy.level=sample privacy.epsilon=0.1")
    assert hidden["rebuilt_correlation"] < 0.4
    assert hidden["labels_read"] < 12
