"""A user's plain nn.Module trains, evaluates and resumes."""

import random

import numpy as np
import pytest
import torch
from federation import random_images
from ordinary import NETWORKS
from runs import model_bytes, read_metrics
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.flower.records import from_record, to_record
from fedsys.models.isolation import isolate

SETTINGS = {"model.name": "ordinary:Ordinary", "data.image_size": 8, "rounds": 3}
SETTINGS |= {
    "partition.clients": 2,
    "partition.max_samples": 200,
    "eval.every": 3,
    "eval.max_samples": 96,
    "train.lr": 0.05,
    "train.epochs": 2,
    "train.precision": "fp32",
}


def run(network, overrides=(), **options):
    settings = SETTINGS | {"model.network": network} | dict(overrides)
    return fedsys.run("quickstart", settings, **{"engine": "inprocess"} | options)


@pytest.mark.parametrize("network", [name for name in NETWORKS if name != "no logits"])
def test_it_learns_and_gives_the_same_bytes_on_two_workers_and_after_a_resume(network):
    whole = run(network, {"workers": 1})
    run(network, {"workers": 2, "rounds": 1}, out="run")
    resumed = run(network, {"workers": 2}, out="run", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)
    again = fedsys.evaluate(whole, {"eval.max_samples": 96})
    assert resumed.metrics["loss"] == whole.metrics["loss"] == again["loss"]
    assert whole.metrics["accuracy"] > 0.5
    assert fedsys.load(whole)(torch.rand(2, 1, 8, 8)).shape == (2, 10)


def test_dropout_differs_from_step_to_step_and_leaves_the_callers_generators_alone():
    dropout, masks = nn.Dropout(), []
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    for step in (0, 1, 0):
        with isolate(dropout, 2, step):
            masks.append(dropout(torch.ones(64)).tolist())
    assert masks[0] == masks[2] != masks[1]
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()
    assert random.getstate() == before[2]


@pytest.mark.parametrize("network", ["norm", "untracked norm", "bf16"])
def test_clients_with_one_image_train(network):
    rows = read_metrics(run(network, {"partition.max_samples": 1, "eval.max_samples": 33}))
    assert [(row["samples"], row["rejected"]) for row in rows] == [(4, 0)] * 3
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]


def test_a_lone_image_is_normalised_by_the_running_statistics():
    norm = nn.BatchNorm1d(3)
    norm(torch.randn(8, 3) + 5)
    x, variance = torch.randn(1, 3), norm.running_var.clone()
    with isolate(norm, 1):
        trained = norm(x)
    assert_close(trained, norm.eval()(x))
    assert torch.equal(norm.running_var, variance)


@pytest.mark.parametrize(
    "overrides",
    [
        {"strategy.name": "stc", "strategy.fraction": 0.5, "rounds": 5},
        {"strategy.name": "fttq", "attack.name": "minmax", "aggregator.name": "median"},
        {"strategy.name": "fedpaq", "train.optimizer": "adamw", "train.lr": 0.003},
        {"act.enabled": True, "partition.kind": "unequal", "partition.max_samples": None},
        {"algorithm.name": "scaffold", "train.momentum": 0, "server_optimizer.name": "adam"},
    ],
    ids=str,
)
def test_bf16_weights_go_with_the_other_axes_and_stay_bf16(overrides):
    result = run("bf16", {"partition.clients": 4} | overrides)
    rows = read_metrics(result)
    assert not any(row["rejected"] for row in rows)
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]
    assert {weight.dtype for weight in fedsys.load(result).parameters()} == {torch.bfloat16}


def test_bf16_crosses_flowers_records_bit_for_bit():
    state = {"w": torch.randn(3, 2).bfloat16().T, "scalar": torch.tensor(0.3).bfloat16()}
    assert_close(from_record(to_record(state)), state, rtol=0, atol=0)


def test_a_network_that_has_our_form_is_loaded_as_it_was_written():
    logits, features = fedsys.load(run("scaled"))(torch.rand(3, 1, 8, 8), features=True)
    assert (logits.shape, features.shape) == ((3, 10), (3, 1, 8, 8))


def test_tied_layers_train_through_one_ternary_form():
    model = fedsys.load(run("tied", {"strategy.name": "fttq"}))
    assert len(model.layers[1][0].weight.abs().unique()) <= 2


def test_colour_images_can_be_viewed_flat():
    images = random_images(40)
    np.savez("colour.npz", x=images.pixels, y=images.labels)
    assert run("dropout", {"data.path": "colour.npz"}).metrics["rejected"] == 0


def test_an_output_that_is_no_logits_is_refused():
    with pytest.raises(fedsys.InputError, match=r"returns \(2, 10, 6, 6\)"):
        run("no logits")
