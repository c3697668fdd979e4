"""Users' own parts, named as module:Class."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from runs import ROOT, TINY, model_bytes, started_by_this_test, words
from stateful import EVERY_AXIS

import fedsys

OWN = """
from typing import Literal
import numpy as np
import torch
from spikingjelly.activation_based.neuron import IFNode
from fedsys.models import Model
from attacks import LocalAttack
from fedsys.aggregation import Aggregate, Aggregator
from fedsys.data import Data
from fedsys.spiking import Encoder
from own_model import SpikingMLP

class Stripes(Data):
    count: int = 60
    def arrays(self):
        y = np.arange(self.count) % 2
        x = np.zeros((self.count, 8, 8), np.uint8)
        x[y == 0, ::2], x[y == 1, :, ::2] = 255, 255
        return {"x": x, "y": y}

class Threshold(Encoder):
    level: float = 0.5
    def encode(self, x, steps, noise):
        return (x > self.level).float().expand(-1, steps, -1, -1, -1)

class Last(Aggregator):
    def combine(self, inputs):
        return Aggregate(inputs.updates[-1], selected=[len(inputs.updates) - 1])

class Lazy(LocalAttack):
    def update(self, update, generator):
        return 0 * update

class Misspelt(LocalAttack):
    def updates(self, update, generator):
        return 0 * update

class Unfinished(Aggregator):
    pass

class Weighted(Aggregator):
    power: Literal[1, 2] = 1
    def combine(self, inputs):
        weights = inputs.examples**self.power
        return Aggregate(weights / weights.sum() @ inputs.updates)

class Nested(Last):
    pairs: tuple[tuple[int, int], ...] = ((1, 2),)

class Dropping(SpikingMLP):
    def build(self, task, encoder):
        network = super().build(task, encoder)
        network.layers.append(torch.nn.Dropout(0.1))
        return network

class Stateful(torch.nn.Sequential):
    def forward(self, images, generator=None):
        return super().forward(images - self.centre)

class Jelly(Model):
    def build(self, task, encoder):
        inputs, nn = task.channels * task.side**2, torch.nn
        net = Stateful(nn.Flatten(), nn.Linear(inputs, 16), IFNode(0.2), nn.Linear(16, 10))
        net.register_buffer("centre", torch.tensor(0.5))
        return net
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    Path("mine.py").write_text(OWN)
    for name in ("own_attack", "own_model"):
        shutil.copy(ROOT / "examples" / f"{name}.py", ".")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget()


def forget():
    for name in ("mine", "own_attack", "own_model", "planted"):
        sys.modules.pop(name, None)


def run(overrides, **options):
    return fedsys.run("quickstart", overrides, **{"engine": "inprocess"} | options)


def test_the_example_model_learns_and_the_example_attack_stops_it():
    model = {"model.name": "own_model:SpikingMLP", "model.hidden": 32, "rounds": 4}
    clean = run(model)
    assert clean.metrics["accuracy"] > 0.8
    loaded = fedsys.load(clean)
    assert loaded.readout.in_features == 32
    assert loaded(torch.rand(2, 1, 16, 16), generator=torch.Generator()).shape == (2, 10)
    assert run(model | {"attack.name": "own_attack:Saboteur"}).metrics["accuracy"] < 0.4


def test_every_kind_of_part_and_dropout_give_one_model_on_both_engines(
    subprocesses, monkeypatch, tmp_path
):
    # Ray is dear to start, so this run also meets a long TMPDIR, Windows' `os` and a clients.py.
    (long := tmp_path / "scratch-space-of-one-batch-job").mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.delenv("RAY_TMPDIR")
    monkeypatch.delattr(os, "getsid")
    Path("clients.py").write_text("raise SystemExit('a file of the user was imported')")
    overrides = {"data.name": "mine:Stripes", "data.count": 40, "data.image_size": 8, "rounds": 3}
    overrides |= {"model.name": "mine:Dropping", "encoder.name": "mine:Threshold"}
    overrides |= EVERY_AXIS | {"attack.name": "stateful:Stale", "aggregator.name": "mine:Last"}
    here = run(overrides | {"workers": 1})
    assert (here.metrics["samples"], here.metrics["selected"]) == (32, [3])
    assert model_bytes(run(overrides | {"workers": 2}, engine="ray")) == model_bytes(here)
    assert not started_by_this_test()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"attack.name": "own_attack:Saboteur", "attack.share": 2}, "attack.share cannot be"),
        ({"attack.name": "own_attack:Saboteur", "attack.shar": 1}, "Did you mean 'attack.share'"),
        ({"attack.name": "mine:Last"}, "subclass of LocalAttack or CollusiveAttack"),
        ({"aggregator.name": "mine:Unfinished"}, "has to define combine"),
        ({"aggregator.name": "mine:Nested"}, "not read back.*aggregator.pairs"),
        ({"model.name": "mine:Absent"}, "class 'Absent'"),
        ({"model.name": "mine.py:Jelly"}, "no path or .py"),
        ({"attack.name": "mine:Misspelt"}, "defines updates, .* Did you mean update"),
        ({"model.name": "absent:Net"}, "neither installed nor in"),
        ({"model.name": "../mine.py:Net"}, "with no path"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(fedsys.InputError, match=message):
        run(overrides)


@pytest.mark.slow
@pytest.mark.parametrize(("cwd", "module"), [("theirs", "planted"), (".", "theirs.planted")])
def test_no_code_is_run_from_a_run_folder(monkeypatch, cwd, module):
    folder = run(TINY, out="theirs").path
    (folder / "planted.py").write_text("raise SystemExit('it ran')")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("spiking-cnn", f"{module}:Net"))
    monkeypatch.chdir(cwd)
    with pytest.raises(fedsys.InputError, match="run's"):
        fedsys.load(folder)
    assert fedsys.report(folder).exists()


def test_spikingjellys_neurons_start_every_call_at_rest_and_a_constant_suits_act():
    overrides = {"model.name": "mine:Jelly", "rounds": 2, "act.enabled": True}
    one, two = (run(overrides | {"workers": workers}) for workers in (1, 2))
    assert one.metrics["loss"] == two.metrics["loss"]
    model, images = fedsys.load(one), torch.rand(4, 1, 16, 16)
    assert torch.equal(model(images), model(images))


def test_a_choice_of_numbers_is_read_from_text_and_a_rule_can_weigh_by_examples():
    own = run([*words(TINY), "aggregator.name=mine:Weighted", "aggregator.power=2"])
    assert own.metrics["train_loss"] == pytest.approx(run(TINY).metrics["train_loss"])


def test_a_file_that_one_of_our_packages_hides_is_named():
    Path("attacks.py").write_text(OWN)
    with pytest.raises(fedsys.InputError, match="Rename"):
        run({"attack.name": "attacks:Lazy"})


def test_a_run_whose_part_has_been_edited_goes_on_only_if_that_is_allowed():
    overrides = TINY | {"attack.name": "mine:Lazy"}
    for _ in range(2):
        Path("mine.py").write_text(OWN)
        run(overrides, out="run", resume=True)
    Path("mine.py").write_text(OWN + "# edited")
    with pytest.raises(fedsys.InputError, match="mine:Lazy, or its module, has been edited"):
        run(overrides, out="run", resume=True)
    allowed = overrides | {"checkpoint.allow_edits": True, "rounds": 3}
    assert run(allowed, out="run", resume=True).metrics["round"] == 3


def test_a_model_loads_without_the_attack_that_it_was_trained_under():
    attacked = run(TINY | {"attack.name": "own_attack:Saboteur"})
    Path("own_attack.py").unlink()
    forget()
    assert fedsys.evaluate(attacked, {"eval.max_samples": 32})["loss"] == attacked.metrics["loss"]
