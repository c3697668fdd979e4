"""What is frozen, constant or a second name neither travels nor moves."""

from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import torch
from devices import SETTINGS as DEVICES
from devices import Site
from runs import model_bytes, read_metrics
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.models import Model, Task
from fedsys.models.adapter import adapt
from fedsys.models.trial import try_out

SETTINGS = {"data.image_size": 8, "rounds": 2, "partition.clients": 4, "workers": 1}
SETTINGS |= {"partition.max_samples": 32, "eval.max_samples": 64, "train.precision": "fp32"}
STILL = ["mask", "backbone.0.weight", "backbone.0.bias", "backbone.1.weight", "backbone.1.bias"]
STILL += [f"backbone.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]


class Network(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.register_buffer("mask", torch.tensor([-torch.inf] + [0.0] * 15))
        self.register_buffer("level", torch.zeros(16))
        layers = nn.Linear(task.channels * task.side**2, 16), nn.BatchNorm1d(16), nn.Dropout()
        self.backbone = nn.Sequential(*layers).requires_grad_(False).eval()
        self.head = self.classifier = nn.Linear(16, task.classes)

    def forward(self, x):
        features = (self.backbone(x.flatten(1)) + self.mask).relu()
        if self.training:
            self.level.lerp_(features.mean(0), 0.5)
        return self.head(features - self.level.clone())


class Tuned(Model):
    pretrained: bool = False

    def build(self, task, encoder=None):
        return Network(task)

    def initialise(self, network):
        if self.pretrained:
            nn.init.normal_(network.backbone[0].weight)


def run(overrides=(), **options):
    settings = SETTINGS | {"model.name": Tuned} | dict(overrides)
    return fedsys.run("quickstart", settings, engine="inprocess", **options)


def state_of(result):
    return load_file(Path(result, "model.safetensors"))


def test_the_trial_finds_each_tensors_role():
    task = Task(1, 8, 10)
    assert try_out(adapt(Network(task), task), task) == dict.fromkeys(STILL, "frozen") | {
        "level": "statistic",
        "head.weight": "shared",
        "head.bias": "shared",
        "classifier.weight": "tied",
        "classifier.bias": "tied",
    }


def test_only_the_head_and_the_statistic_are_sent():
    result = run()
    sent = 4 * (4 * (16 * 10 + 10 + 16) + 3 * 128)
    assert (result.metrics["bytes_up"], result.metrics["bytes_down"]) == (sent, sent)
    state = state_of(result)
    assert torch.equal(state["classifier.weight"], state["head.weight"])
    assert state["level"][1:].any()
    assert not fedsys.load(result).train().backbone[2].training


@pytest.mark.parametrize(
    "overrides",
    [
        {"attack.name": "noise", "train.weight_decay": 0.1, "server_optimizer.name": "adam"},
        {"attack.name": "alie", "strategy.name": "stc", "strategy.fraction": 0.75},
        {"strategy.name": "fttq", "data.validation": 0.02, "algorithm.name": "fedprox"},
        {"act.enabled": True, "act.freeze": "layers", "partition.kind": "unequal"}
        | {"partition.max_samples": None, "train.batches": 2, "act.fisher_samples": 2},
    ],
    ids=str,
)
def test_nothing_moves_them_and_a_resume_keeps_them(overrides):
    overrides = overrides | {"model.pretrained": True}
    before = state_of(run(overrides | {"rounds": 1}, out="run"))
    resumed = run(overrides | {"rounds": 3}, out="run", resume=True)
    after = state_of(resumed)
    assert_close({n: after[n] for n in STILL}, {n: before[n] for n in STILL}, rtol=0, atol=0)
    assert after["backbone.0.weight"].std() > 0.9
    assert not after["backbone.1.running_mean"].any()
    assert not torch.equal(after["head.weight"], before["head.weight"])
    assert not any(row["rejected"] for row in read_metrics(resumed))
    assert model_bytes(resumed) == model_bytes(run(overrides | {"rounds": 3}))


@pytest.mark.parametrize("source", ["build", "initialise", "model.init"])
def test_real_devices_have_the_servers_frozen_weights(source, tmp_path):
    """Their scores are those of the server's model on their pictures, however it came by them."""
    name = fedsys.system.plugins.reference_to(Tuned)
    base = DEVICES.partition(" model.")[0] + f" data.image_size=8 model.name={name}"
    words = f"rounds=2 train.precision=fp32 model.pretrained={source == 'initialise'}"
    if source == "model.init":
        Site(tmp_path / "first").add("a", 5).run(f"{words} seed=7 partition.clients=1", base=base)
        words += f" model.init={tmp_path / 'first/run'}"
    site = Site(tmp_path).add("a", 10).add("b", 10)
    rows = site.run(f"{words} partition.clients=2", base=base)
    asked = Counter(
        (number, kind) for number, _, kind in site.sent if kind in ("train", "evaluate")
    )
    again = {} if source == "build" else {(1, "train"): 4}  # once more for each, with the weights
    assert asked == dict.fromkeys(product((1, 2), ("train", "evaluate")), 2) | again
    assert [(row["rejected"], row["scored_by"]) for row in rows] == [(0, 2)] * 2
    own = fedsys.evaluate(tmp_path / "run", {"data.path": tmp_path / "a-0/data"})
    assert rows[-1]["loss"] == pytest.approx(own["loss"], abs=1e-5)


class Seldom(nn.Linear):
    def __init__(self, task):
        super().__init__(task.side**2, task.classes)
        self.register_buffer("peak", torch.zeros(()))

    def forward(self, x):
        if self.training and len(x) > 8:
            self.peak.fill_(1)
        return super().forward(x.flatten(1))


@pytest.mark.filterwarnings("ignore:The model's operations")
def test_a_buffer_that_the_trial_took_for_a_constant_is_not_lost_in_silence():
    class Unnamed(Model):
        def build(self, task, encoder=None):
            return Seldom(task)

    class Named(Unnamed):
        changing = ("peak",)

    with pytest.raises(fedsys.RunError, match=r"changing = \('peak',\)"):
        run({"model.name": Unnamed})
    assert state_of(run({"model.name": Named}))["peak"] == 1


class LowRank(nn.Module):
    """As in loralib, evaluation mode merges the adapter into the frozen weight."""

    def __init__(self, task):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(task.side**2, task.classes) / 9, False)
        self.down = nn.Parameter(torch.randn(task.side**2, 8) / 8)
        self.up = nn.Parameter(torch.zeros(8, task.classes))

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += (-1 if mode else 1) * (self.down @ self.up).detach()
        return super().train(mode)

    def forward(self, x):
        return x.flatten(1) @ (self.weight + self.down @ self.up if self.training else self.weight)


def test_an_adapter_that_merges_itself_is_scored_with_its_weights():
    class Adapted(Model):
        def build(self, task, encoder=None):
            return LowRank(task)

    result = run({"model.name": Adapted, "rounds": 3})
    again = fedsys.evaluate(result, {"eval.max_samples": 64})
    assert result.metrics["loss"] == pytest.approx(again["loss"], abs=1e-5)
    assert again["loss"] < read_metrics(result)[0]["loss"]
