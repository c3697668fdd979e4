"""Clients that train together, against the same clients one at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import model_bytes, read_metrics
from torch import nn

import fedsys
from clients import cohort
from fedsys.experiment.cohorts import form_cohorts
from fedsys.models import Model
from fedsys.training.hooks import Job

BASE = {"data.image_size": 8, "rounds": 2, "workers": 1, "eval.max_samples": 32}
BASE |= {"partition.kind": "dirichlet", "partition.clients": 40, "strategy.fraction": 0.15}
BASE |= {"train.lr": 0.02, "train.precision": "fp32"}


class Dense(Model):
    middle: str = "plain"

    def build(self, task, encoder=None):
        first, tied = nn.Linear(64 * task.channels, 16), nn.Linear(16, 16)
        middle = {
            "plain": [],
            "norm": [nn.BatchNorm1d(16)],
            "tied": [tied, nn.Tanh(), tied],
            "frozen": [tied.requires_grad_(False)] if self.middle == "frozen" else [],
            "dropout": [nn.Dropout()],
            "branch": [Branch()],
            "numpy": [Jitter()],
            "warm-up": [WarmUp()],
        }[self.middle]
        return nn.Sequential(nn.Flatten(), first, *middle, nn.Tanh(), nn.Linear(16, task.classes))


class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Jitter(nn.Module):
    def forward(self, x):
        return x + self.training * np.random.rand() * 1e-9


class WarmUp(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += self.training
        return x * (1 + self.steps) if self.training else x


@pytest.fixture
def sizes(monkeypatch):
    """Of the cohorts that have trained, with the trial's two first."""
    seen, begin = [], cohort.Cohort.__init__
    monkeypatch.setattr(
        cohort.Cohort,
        "__init__",
        lambda own, rounds: seen.append(len(rounds)) or begin(own, rounds),
    )
    return seen


def run(settings, **more):
    return fedsys.run(
        "quickstart", BASE | {"model.name": Dense} | settings, engine="inprocess", **more
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.middle": "norm", "train.weight_decay": 0.01, "train.epochs": 2},
        {"model.middle": "tied", "train.flip": True, "train.rotate": 10},
        {"model.middle": "frozen", "train.batches": 3, "train.label_smoothing": 0.1},
        {"train.optimizer": "adamw", "train.lr": 0.001, "train.momentum": 0},
        {"strategy.name": "topk", "strategy.kappa": 1.0, "strategy.error_feedback": True},
        {"strategy.name": "stc", "strategy.fraction": 1.0, "partition.clients": 6},
        {"model.name": "cnn", "model.width": 0.25, "train.together": 8, "train.lr": 0.001},
    ],
    ids=str,
)
def test_together_they_end_as_they_do_alone(settings, sizes):
    together, alone = run(settings), run(settings | {"train.together": 1})
    assert sizes == [2, 6, 6]
    ours, theirs = (fedsys.load(own).state_dict() for own in (together, alone))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-4)
    for first, second in zip(read_metrics(together), read_metrics(alone), strict=True):
        assert first["train_loss"] == pytest.approx(second["train_loss"], 1e-4)
        for name in ("samples", "bytes_up", "bytes_down"):
            assert first[name] == pytest.approx(second[name], 0.01 if "stc" in str(settings) else 0)


@pytest.mark.parametrize(
    "settings",
    [{"model.middle": name} for name in ("dropout", "branch", "numpy", "warm-up")]
    + [{"algorithm.name": "fedprox"}, {"personal.weights": "head"}],
    ids=str,
)
def test_they_train_alone_where_the_model_or_a_hook_needs_it(settings, sizes):
    assert model_bytes(run(settings)) == model_bytes(run(settings | {"train.together": 1}))
    assert sizes in ([], [2])


def test_the_result_depends_neither_on_workers_nor_on_a_break():
    settings = {"train.together": 3, "attack.name": "sign-flip", "aggregator.name": "median"}
    run(settings | {"rounds": 1}, out="parts")
    run(settings | {"workers": 3}, out="parts", resume=True)
    assert model_bytes("parts") == model_bytes(run(settings))


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 9))
def test_cohorts_keep_the_order_and_leave_clients_with_hooks_alone(hooked, most):
    jobs = [Job(n, 1, {}, {"own": None} if has else {}) for n, has in enumerate(hooked)]
    cohorts = list(form_cohorts(jobs, most))
    assert [job for own in cohorts for job in own] == jobs
    assert all(1 <= len(own) <= (1 if any(job.hooks for job in own) else most) for own in cohorts)


def test_a_normalised_network_trains_together_where_bf16_is_asked_for(sizes):
    settings = BASE | {"model.name": "cnn", "model.width": 0.25, "train.together": 8}
    runs = [
        fedsys.run("quickstart", settings | {"train.precision": precision}, engine="inprocess")
        for precision in ("fp32", "bf16")
    ]
    assert max(sizes) == 6
    assert runs[1].metrics["loss"] == pytest.approx(runs[0].metrics["loss"], rel=0.02)
