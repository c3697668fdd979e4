"""A setting that can have no effect, or that no float32 holds, is refused before round 1."""

from pathlib import Path

import pytest
from runs import TINY_CNN, words

import fedsys


def run(overrides):
    settings = [*words(TINY_CNN), *overrides.split()]
    return fedsys.run("quickstart", settings, out="run", engine="inprocess")


@pytest.mark.parametrize(
    ("setting", "beside"),
    [
        ("attack.from_round=3", "attack.name=noise"),
        ("attack.sees=sent", "attack.name=alie"),
        ("algorithm.name=fedprox", "train.batches=1"),
        ("strategy.tolerance=0.1", "strategy.name=fttq"),
        ("eval.false_alarms=0.1", "data.validation=0"),
        ("eval.false_alarms=0.1", "data.validation=0.1"),
        ("train.cuda_graphs=true", "train.device=cpu"),
    ],
)
def test_it_is_refused_by_name(setting, beside):
    with pytest.raises(fedsys.InputError, match=f"{setting} has no effect"):
        run(f"{setting} {beside}")
    assert not Path("run").exists()


def test_an_attack_may_begin_in_the_last_round():
    assert run("attack.name=noise attack.from_round=2").metrics["attackers"] == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "algorithm.name=fedprox algorithm.mu=1e300",
        "attack.name=sparse attack.z=1e39",
        "model.name=spiking-cnn model.threshold=1e39",
    ],
)
def test_a_number_that_torch_would_choke_on_is_refused(overrides):
    with pytest.raises(fedsys.InputError, match="less than or equal"):
        run(overrides)
