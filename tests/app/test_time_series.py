"""Runs on samples that have a time axis and no other."""

import numpy as np
import pytest
import torch
from runs import model_bytes

import fedsys
from fedsys.models import Task
from fedsys.runtime.messages import Member


@pytest.fixture
def series():
    """A spike that runs up or down the channels: only the order of the steps tells which."""
    labels = np.arange(160) % 2
    spikes = np.random.default_rng(0).random((160, 4, 6)) < 0.05
    for step in range(4):
        spikes[labels == 0, step, step] = spikes[labels == 1, step, 3 - step] = True
    np.savez("series.npz", x=spikes.astype(np.uint8), y=labels)
    model = {"model.name": "spiking-mlp", "model.width": 0.125, "model.alpha": 1}
    return {"data.name": "folder", "data.path": "series.npz", "rounds": 2} | model


def test_the_order_in_time_is_learnt_and_the_energy_counted(series):
    run = fedsys.run("quickstart", series | {"rounds": 12}, engine="inprocess")
    assert run.metrics["accuracy"] >= 0.9
    assert fedsys.evaluate(run)["loss"] == run.metrics["loss"]
    x = torch.rand(3, 4, 6)
    assert torch.equal(fedsys.load(run).encode(x).view(4, 3, 6)[2], x[:, 2])
    assert fedsys.load(run)(x).shape == (3, 2)
    accumulates = 6 * 32 * 4 * run.metrics["spike_rate/fc1"]
    assert run.metrics["snn_energy_uj/fc1"] == pytest.approx(accumulates * 0.1 / 1e6)


@pytest.mark.parametrize(
    "parts",
    [
        {"strategy.name": "topk", "strategy.error_feedback": True, "attack.name": "minmax"},
        {"strategy.name": "stc", "attack.name": "label-flip", "aggregator.name": "caf"},
        {"strategy.name": "fttq", "act.enabled": True, "partition.kind": "unequal"},
    ],
    ids=lambda parts: parts["strategy.name"],
)
def test_codecs_attacks_and_resuming_work_on_time_series(series, parts):
    whole = fedsys.run("quickstart", series | parts, engine="inprocess")
    fedsys.run("quickstart", series | parts | {"rounds": 1}, out="run", engine="inprocess")
    fedsys.run("run", {"rounds": 2}, engine="inprocess", resume=True)
    assert model_bytes("run") == model_bytes(whole)
    assert whole.metrics["rejected"] == 0


@pytest.mark.parametrize(
    ("overrides", "remedy"),
    [
        ({"model.name": "spiking-cnn"}, "model.name=spiking-mlp"),
        ({"model.name": "spiking-mlp", "train.flip": True}, "train.flip is for pictures"),
        ({"model.name": "spiking-mlp", "data.test_noise": 0.1}, "for pictures"),
    ],
)
def test_what_makes_no_sense_for_them_is_refused(series, overrides, remedy):
    with pytest.raises(fedsys.InputError, match=remedy):
        fedsys.run("quickstart", series | overrides, engine="inprocess")


def test_a_device_may_say_that_it_holds_time_series():
    assert Member(task=Task(2000, 0, 36, 25)).task.stored_shape == (25, 2000)
    with pytest.raises(ValueError, match="no network fits"):
        Member(task=Task(78, 0, 0))
