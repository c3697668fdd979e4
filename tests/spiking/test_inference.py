"""Evaluation with packed spikes, against the layers called one by one, and against plain torch."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from fedsys.models.convolutional import SpikingCNN, SpikingResNet
from fedsys.spiking import NormLIF
from fedsys.spiking.encoders import Direct, Rate, SigmaDelta
from fedsys.spiking.kernels import inference
from fedsys.tasks.base import Task


def build(model, encoder, channels=3, side=8, spread=1.0):
    """A network in evaluation, which fires more as `spread` falls."""
    torch.manual_seed(0)
    net = model.build(Task(channels=channels, side=side, classes=4), encoder)
    for block in net.modules():
        if isinstance(block, NormLIF):
            block.running_mean.normal_(0, 0.05)
            block.running_var.uniform_(0.05 * spread, 0.2 * spread)
    return net.eval(), torch.rand(3, channels, side, side)


@given(
    kind=st.sampled_from([SpikingCNN, SpikingResNet]),
    encoder=st.sampled_from([SigmaDelta(), Direct(), Rate()]),
    options=st.fixed_dictionaries(
        {
            "steps": st.integers(1, 4),
            "width": st.sampled_from([0.5, 1, 1.5]),
            "pool": st.sampled_from(["max", "avg", "stride"]),
            "norm": st.sampled_from(["bntt", "tdbn"]),
            "reset": st.sampled_from(["soft", "hard"]),
        }
    ),
    channels=st.sampled_from([1, 3]),
    side=st.sampled_from([8, 9, 10]),
    spread=st.sampled_from([0.05, 1, 3]),
)
@example(SpikingCNN, SigmaDelta(), {"steps": 3, "pool": "max"}, 3, 8, 3)
def test_the_spikes_are_those_of_the_separate_layers(
    kind, encoder, options, channels, side, spread
):
    net, images = build(kind(**options), encoder, channels, side, spread)
    separate = net.activations(images)
    with torch.no_grad():
        assert torch.equal(net.activations(images), separate)


@pytest.fixture
def sweeps(monkeypatch):
    calls, sweep = [], inference.sweep
    monkeypatch.setattr(inference, "sweep", lambda *args: calls.append(1) or sweep(*args))
    return calls


@torch.no_grad()
@pytest.mark.parametrize(("spread", "layers"), [(3, 3), (0.01, 1)])
def test_it_goes_on_while_spikes_are_few_and_agrees_with_float64(sweeps, spread, layers):
    net, images = build(SpikingCNN(steps=3, pool="max"), SigmaDelta(), spread=spread)
    spikes = net.activations(images)
    assert spikes.any()
    assert torch.equal(spikes.double(), net.double().activations(images.double()))
    assert len(sweeps) == layers


@torch.no_grad()
def test_hooks_still_see_their_layers(sweeps):
    net, images = build(SpikingCNN(steps=2, pool="max"), SigmaDelta(), spread=3)
    seen = []
    with net.layers[1].neurons.register_forward_hook(lambda layer, *_: seen.append(layer)):
        net(images)
    assert (seen, len(sweeps)) == ([net.layers[1].neurons], 1)
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.append(layer)):
        net(images)
    assert net.layers[0].synapses in seen


@torch.no_grad()
def test_a_network_in_training_takes_its_batchs_statistics(sweeps):
    net, images = build(SpikingCNN(steps=2), SigmaDelta())
    net.train()(images)
    assert not sweeps


@torch.no_grad()
def test_a_wrong_shape_never_reaches_the_kernels():
    net, images = build(SpikingCNN(steps=2), SigmaDelta())
    with pytest.raises(RuntimeError, match="channels"):
        net(images[:, :2])
