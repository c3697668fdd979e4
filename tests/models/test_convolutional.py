import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fedsys.models import CNN, VGG9, SpikingCNN, SpikingResNet, SpikingVGG9, Task
from fedsys.spiking.encoders import Direct, Rate
from fedsys.system.hardware import autocast

SIGNS = Task(3, 28, 62)


def size(net):
    return sum(weight.numel() for weight in net.parameters())


def test_the_sign_network_has_the_papers_size():
    assert size(SpikingCNN().build(SIGNS, Rate())) == 440_416
    assert size(CNN().build(SIGNS)) == 440_416 - 9 * (32 + 32 + 64 + 128)  # one scale, not ten


def test_vgg9_has_the_papers_size_and_xaviers_gain_of_two():
    net = SpikingVGG9(steps=25).build(Task(3, 32, 10), Rate())
    assert size(net) == 5_993_280
    assert size(VGG9().build(Task(3, 32, 10))) == 5_993_280 - 24 * 2176
    bound = float(net.layers[-1].synapses.weight.detach().abs().max())
    assert bound == pytest.approx(2 * (6 / (4096 + 1024)) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "encoder"),
    [
        (SpikingCNN, {}, Rate()),
        (SpikingCNN, {"pool": "stride", "reset": "hard"}, Direct()),
        (SpikingResNet, {"reset": "hard"}, Direct()),
    ],
)
def test_the_fused_network_equals_the_plain_one(kind, options, encoder):
    task, images, labels = Task(3, 10, 5), torch.rand(4, 3, 10, 10), torch.arange(4)
    results = []
    for fused in (True, False):
        torch.manual_seed(1)
        net = kind(width=0.25, steps=4, fused=fused, **options).build(task, encoder)
        logits = net(images, torch.Generator().manual_seed(2))
        F.cross_entropy(logits, labels).backward()
        results.append([logits, *(weight.grad for weight in net.parameters()), *net.buffers()])
    assert_close(results[0], results[1], rtol=1e-3, atol=1e-5)


def test_direct_input_is_convolved_once_and_gives_what_every_step_would(monkeypatch):
    net, images, rows = (
        SpikingCNN(width=0.25, steps=3).build(SIGNS, Direct()),
        torch.rand(4, 3, 28, 28),
        [],
    )
    net.layers[0].synapses.register_forward_hook(lambda _, x, out: rows.append(len(out)))
    once = net(images)
    monkeypatch.setattr(Direct, "is_constant", False)
    assert_close(once, net(images))
    assert rows == [4, 12]


def test_the_output_is_the_readout_summed_over_time_and_divided_by_t():
    net = SpikingCNN(width=0.25, steps=4).build(Task(3, 8, 5), Rate())
    spikes = []
    net.layers[-1].register_forward_hook(lambda _, x, out: spikes.append(out))
    logits = net(torch.rand(3, 3, 8, 8))
    assert_close(logits, sum(step @ net.readout.weight.T for step in spikes[0].chunk(4)) / 4)


@pytest.mark.parametrize("settings", [SpikingCNN(width=0.25, steps=3), CNN(width=0.25)])
def test_a_network_learns_in_bf16(settings):
    net = settings.build(Task(3, 8, 4), Rate())
    images, labels = torch.rand(8, 3, 8, 8).round(), torch.arange(8) % 4
    optimiser = torch.optim.SGD(net.parameters(), lr=0.3, momentum=0.9)
    for _ in range(40):
        optimiser.zero_grad()
        with autocast(torch.device("cpu"), "bf16"):
            logits = net(images)
            loss = F.cross_entropy(logits, labels)
        loss.backward()
        optimiser.step()
    assert logits.dtype == torch.bfloat16
    assert loss < 0.3
