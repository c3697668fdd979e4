"""The conventional baselines on samples in time, and the count of recurrent layers' operations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import model_bytes
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.evaluation.operations import count_operations
from fedsys.evaluation.recurrence import replay
from fedsys.models import GRU, Task
from fedsys.models.layers import list_layers


def save(*frame):
    """A spike that runs up or down the channels: only the order of the steps tells which."""
    labels = np.arange(80) % 2
    spikes = np.random.default_rng(0).random((80, 4, np.prod(frame))) < 0.05
    for step in range(4):
        spikes[labels == 0, step, step] = spikes[labels == 1, step, 3 - step] = True
    np.savez("time.npz", x=spikes.reshape(80, 4, *frame).astype(np.uint8), y=labels)
    return {"data.name": "folder", "data.path": "time.npz", "model.width": 0.25, "workers": 1}


@pytest.mark.parametrize(("name", "frame"), [("gru", (6,)), ("gru", (2, 4, 4)), ("cnn", (2, 4, 4))])
def test_the_order_in_time_is_learnt_and_a_run_resumes(name, frame):
    settings = save(*frame) | {"model.name": name, "train.optimizer": "adamw", "train.lr": 0.02}
    settings |= {"partition.clients": 2, "train.epochs": 4, "eval.every": 4}
    whole = fedsys.run("quickstart", settings | {"rounds": 4}, engine="inprocess")
    assert whole.metrics["accuracy"] >= 0.9 and whole.metrics["full_energy_uj/int"] > 0
    if frame == (6,):
        fedsys.run("quickstart", settings | {"rounds": 1}, out="run", engine="inprocess")
        fedsys.run("run", {"rounds": 4}, engine="inprocess", resume=True)
        assert model_bytes("run") == model_bytes(whole)


def test_what_makes_no_sense_is_refused():
    with pytest.raises(fedsys.InputError, match="no time axis"):
        GRU().build(Task(3, 8, 2))
    with pytest.raises(fedsys.InputError, match="stretch=false has no effect"):
        settings = save(2, 4, 4) | {"model.name": "cnn", "model.stretch": False}
        fedsys.run("quickstart", settings, engine="inprocess")


def test_a_grus_operations_are_those_counted_by_hand():
    steps, inputs, units, classes = 5, 6, 16, 3
    network = GRU(width=units / 128).build(Task(inputs, 0, classes, steps))
    spikes = torch.zeros(2, steps, inputs)
    spikes[0, :, 0] = spikes[1, :3, 1] = 1  # four spikes a sample
    from_inputs = 4 * 3 * units
    from_states = (steps - 1) * 3 * units * units  # the first state is zero
    gatings = steps * 3 * units - units
    rest = from_states + gatings + units * classes
    assert count_operations(network, spikes)[:3] == (from_inputs, rest, 0)
    counted = count_operations(network, 2 * spikes)
    assert counted[:2] == (0, from_inputs + rest)
    assert counted.metrics()["full_energy_uj/int"] == pytest.approx(3.2e-6 * (from_inputs + rest))
    dense = [layer.operations for layer in list_layers(network, spikes[0])]
    assert dense == [steps * 3 * units * (inputs + units), units * classes]


@given(st.sampled_from([nn.RNN, nn.GRU, nn.LSTM]), st.integers(1, 3), *[st.booleans()] * 4)
@torch.no_grad()
def test_the_replay_takes_torchs_own_steps(kind, depth, bias, batch_first, both_ways, has_state):
    layer = kind(3, 4, depth, bias=bias, batch_first=batch_first, bidirectional=both_ways)
    x = torch.randn(2, 5, 3) if batch_first else torch.randn(5, 2, 3)
    state = torch.randn(2, depth * (1 + both_ways), 2, 4)
    state = None if not has_state else tuple(state) if kind is nn.LSTM else state[0]
    sweeps = list(replay(layer, x, state))
    expected = layer(x, state)[0].movedim(int(batch_first), 0)
    assert len(sweeps) == depth * (1 + both_ways)
    assert_close(sweeps[-1].outputs, expected[..., -4:].flip(0) if both_ways else expected)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_and_those_of_its_cells(kind):
    cell, x = kind(3, 4), torch.randn(2, 3)
    (sweep,) = replay(cell, x, cell(x))
    expected = cell(x, cell(x))
    assert_close(sweep.outputs[0], expected[0] if kind is nn.LSTMCell else expected)
