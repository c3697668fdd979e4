import pytest
import torch
from federation import Loop
from torch import nn

from fedsys.models import SemanticResNet, SpikingCNN, Task
from fedsys.models.layers import Freezable, choose_depth, deepen, list_layers, reach
from fedsys.spiking.encoders import Direct
from strategies import ACT, FTTQ, FedAvgSNN, TopK
from strategies.act import mask_largest
from strategies.budgets import Budget, Work, plan_by_pace

BY_LAYER = Budget(share=0.3, fisher_samples=4, by_layer=True)


class Backwards(nn.Module):
    """It defines its layers in another order than it uses them, and has one that it never calls."""

    def __init__(self):
        super().__init__()
        self.head, self.norm, self.first = nn.Linear(8, 3), nn.BatchNorm2d(2), nn.Conv2d(1, 2, 3)
        self.unused = nn.Linear(1, 1)

    def forward(self, images):
        return self.head(self.norm(self.first(images)).flatten(1))


def test_layers_are_in_the_order_of_the_forward_pass():
    layers = list_layers(Backwards(), torch.rand(1, 4, 4))
    assert [(x.size, x.operations, x.convolves) for x in layers] == [
        (24, 72, True),
        (29, 24, False),
    ]


def test_three_tenths_of_resnet18_lie_in_its_last_two_convolutions():
    layers = list_layers(SemanticResNet().build(Task(3, 64, 2)), torch.rand(3, 64, 64))
    depth = choose_depth(layers, 0.3)
    assert sum(layer.convolves for layer in layers[depth:]) == 2
    assert reach(layers, depth) == pytest.approx(2 * 512 * 512 * 9 * 2 * 2 / 148e6, rel=0.01)
    assert choose_depth(layers, 1) == 0


@pytest.mark.parametrize(
    ("importances", "depth"),
    [([1, 1, 1, 1], 0), ([0.05, 1, 1, 1], 1), ([0, 0, 0, 1], 2), ([0, 0, 0, 0], 0)],
)
def test_layers_that_hardly_matter_are_frozen_too_but_not_the_last_convolution(importances, depth):
    layers = [Freezable([], 1, convolves) for convolves in (True, True, True, False)]
    assert deepen(layers, 0, importances) == depth


def test_the_largest_are_those_that_a_stable_sort_puts_first():
    values = torch.randint(6, (200,)).float().index_fill_(0, torch.tensor([7]), torch.nan)
    for count in (0, 1, 50, 200):
        first = values.argsort(descending=True, stable=True)[: max(count, 1)]
        assert mask_largest(values, count).nonzero().flatten().tolist() == sorted(first.tolist())


@pytest.mark.parametrize("spiking", [False, True])
@pytest.mark.parametrize("strategy", [FedAvgSNN(), TopK(), FTTQ()], ids=type)
def test_backpropagation_stops_at_the_frozen_layers(tmp_path, strategy, spiking):
    loop = Loop(ACT(strategy, budgets={2: BY_LAYER}), tmp_path, (16, 16), weight_decay=0.1)
    if spiking:
        for client in loop.clients.values():
            client.model = SpikingCNN(width=0.125, steps=2, alpha=1).build(Task(3, 8, 3), Direct())
        state = {name: value.clone() for name, value in client.model.state_dict().items()}
        loop.server_state = type(loop.server_state)(0, state)
    loop.play()
    network, reached = loop.clients[2].model, []
    first = next(network.parameters())
    second = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)][1]
    second.register_forward_hook(lambda *io: reached.append(io[2].requires_grad))
    assert loop.play()["rejected"] == 0

    assert reached
    assert not any(reached)
    assert all(weight.requires_grad for weight in network.parameters())
    start = loop.open.model
    moved = start.flatten(network.state_dict()) != start.flat
    assert not moved[: first.numel()].any()
    assert 0.25 < moved.float().mean() <= 0.3
    assert loop.replies[2].metrics["reach"] < loop.replies[3].metrics["reach"] == 1


def test_a_client_that_fails_leaves_no_layer_frozen(tmp_path):
    loop = Loop(ACT(FedAvgSNN(), budgets={2: BY_LAYER}), tmp_path, (16, 16))
    loop.play()
    network = loop.clients[2].model
    network.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loop.play()
    assert all(weight.requires_grad for weight in network.parameters())


def work(device, share):
    return Work(0, 0, samples=100 if device < 3 else 200, share=share, reach=share)


def test_slow_devices_and_those_with_much_data_aim_at_the_median():
    budgets = plan_by_pace({0: 1, 1: 0.5, 2: 1.5, 3: 1}, work, least_share=0.1)
    # The median takes 300 s. Then 1.5·100·(1 + 2ζ) and 200·(1 + 2ζ) have to be at most that.
    assert [budgets[device].share for device in range(4)] == [1, 1, 0.5, 0.25]


def test_nobody_is_frozen_to_wait_for_a_device_that_is_slow_in_any_case():
    budgets = plan_by_pace({0: 1, 1: 1, 2: 1.5, 3: 50}, work, least_share=0.1)
    assert [budgets[device].share for device in range(4)] == [1, 1, 1, 0.1]
