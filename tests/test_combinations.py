"""Whole runs in which the axes meet."""

import pytest
from runs import TINY, model_bytes, read_metrics

import fedsys

SMALL = TINY | {"partition.clients": 8, "partition.max_samples": 16, "train.batch_size": 8}
SMALL |= {"eval.max_samples": 32, "model.steps": 2}
SCAFFOLD = {"algorithm.name": "scaffold", "train.momentum": 0}
ADAMW = {"train.optimizer": "adamw", "train.lr": 0.003}
ACT = {"act.enabled": True, "partition.kind": "unequal", "partition.max_samples": None}
ACT |= {"train.batches": 2, "act.fisher_samples": 2}


def run(overrides, **options):
    settings = SMALL | overrides
    if "model.name" in overrides:
        del settings["model.steps"]
    return fedsys.run("quickstart", settings, engine="inprocess", **options)


def test_fedprox_with_no_pull_gives_the_bytes_of_plain():
    plain, idle, pulled = (
        model_bytes(run(settings))
        for settings in ({}, *({"algorithm.name": "fedprox", "algorithm.mu": mu} for mu in (0, 1)))
    )
    assert plain == idle != pulled


@pytest.mark.parametrize(
    "overrides",
    [
        {"server_optimizer.name": "yogi", "algorithm.name": "fedprox", "strategy.name": "topk"}
        | {"attack.name": "ipm", "aggregator.name": "geometric-median"},
        SCAFFOLD | {"strategy.name": "stc", "strategy.fraction": 0.5, "attack.name": "alie"},
        SCAFFOLD | ACT | {"strategy.name": "fttq", "aggregator.name": "median"},
        SCAFFOLD | ACT | {"model.name": "cnn", "act.deadline": 0.04, "attack.name": "sign-flip"},
        ADAMW | ACT | {"model.name": "semantic", "data.image_size": 16, "strategy.name": "fedpaq"},
        ADAMW | {"server_optimizer.name": "adam", "strategy.name": "fttq"},
    ],
    ids=str,
)
def test_it_trains_and_resumes_bit_for_bit(overrides):
    unbroken = run(overrides | {"rounds": 4})
    run(overrides, out="run")
    assert model_bytes(run(overrides | {"rounds": 4}, out="run", resume=True)) == model_bytes(
        unbroken
    )
    assert not any(row["rejected"] for row in read_metrics(unbroken))


def test_a_deadline_allows_for_scaffolds_extras():
    slow = {"model.name": "cnn", "act.deadline": 0.04, "delay.d_max": 0.04}
    assert [row["late"] for row in read_metrics(run(SCAFFOLD | ACT | slow))] == [0, 0]


@pytest.mark.slow
def test_scaffold_learns_the_quickstart_on_uneven_shares():
    uneven = {"partition.kind": "dirichlet", "partition.alpha": 0.2, "model.width": 0.5}
    settings = SCAFFOLD | uneven | {"rounds": 10, "eval.every": 10, "workers": 1, "model.steps": 2}
    assert fedsys.run("quickstart", settings, engine="inprocess").metrics["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algorithm.name": "scaffold"}, "without momentum"),
        (SCAFFOLD | ADAMW, "only for SGD"),
        (ADAMW | {"train.momentum": 0.5}, "Nothing reads train.momentum"),
        ({"algorithm.mu": 0.1}, "Nothing reads algorithm.mu"),
        ({"server_optimizer.tau": 0.1}, "Nothing reads server_optimizer.tau"),
    ],
)
def test_what_makes_no_sense_is_refused_before_round_1(overrides, message, tmp_path):
    with pytest.raises(fedsys.InputError, match=message):
        run(overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
