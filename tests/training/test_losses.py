import shutil
import sys

import pytest
import torch
import torch.nn.functional as F
from runs import ROOT, TINY
from torch.testing import assert_close

import fedsys
from clients import Client, SpikingClient, Training
from fedsys.models import SpikingCNN, Task
from fedsys.spiking.encoders import Direct

IMAGES, LABELS = torch.rand(5, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(5)


def run(overrides):
    return fedsys.run("quickstart", overrides, engine="inprocess")


def loss_and_gradients(network, loss):
    return loss, torch.autograd.grad(loss, list(network.parameters()))


def test_tet_is_the_mean_of_each_steps_cross_entropy():
    network = SpikingCNN(width=0.25, steps=3).build(Task(1, 8, 5), Direct())
    ours = SpikingClient(network, None, Training(tet=True), None).loss(
        lambda: network(IMAGES), LABELS
    )
    steps = network.layers[-1](network.activations(IMAGES)).chunk(3)
    theirs = sum(F.cross_entropy(spikes @ network.readout.weight.T, LABELS) for spikes in steps) / 3
    assert_close(loss_and_gradients(network, ours), loss_and_gradients(network, theirs))
    assert ours > F.cross_entropy(network(IMAGES), LABELS)  # as the loss is convex
    with pytest.raises(fedsys.InputError, match="need a SpikingClient"):
        Client(network, None, Training(tet=True), None).answer(None)


def test_a_firing_penalty_saves_energy():
    settings = TINY | {"rounds": 4, "eval.every": 4, "train.epochs": 3, "model.pool": "max"}
    free, penalised = (run(settings | {"train.firing_penalty": p}).metrics for p in (0, 10))
    assert penalised["operations/accumulates"] < 0.8 * free["operations/accumulates"]
    assert penalised["full_energy_uj/int"] < free["full_energy_uj/int"]


@pytest.mark.parametrize("key", ["train.tet", "train.firing_penalty"])
def test_a_network_with_no_spikes_refuses_them(key):
    with pytest.raises(fedsys.InputError, match=f"{key} needs a spiking network"):
        run({"model.name": "cnn", key: 1})


def test_a_users_network_on_the_fused_layers_learns_and_gets_tet_energy_and_act(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(ROOT / "examples" / "own_layers.py", ".")
    settings = {"model.name": "own_layers:Residual", "encoder.name": "direct", "model.steps": 2}
    settings |= {"train.tet": True, "act.enabled": True, "partition.kind": "unequal"}
    metrics = run(settings | {"data.image_size": 8, "rounds": 3, "eval.every": 3}).metrics
    assert metrics["accuracy"] > 0.8
    assert metrics["bytes_up"] < 0.8 * metrics["bytes_down"]
    assert metrics["operations/neuron_updates"] == 2 * 32 * (64 + 16)
