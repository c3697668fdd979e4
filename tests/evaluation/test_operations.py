"""Our counts beside NeuroBench's own."""

import pytest
import snntorch
import torch
from ordinary import Jelly
from torch import nn

from fedsys.evaluation.operations import Operations, count_operations
from fedsys.models import CNN, SpikingCNN, Task
from fedsys.models.convolutional import ResNet, SpikingResNet
from fedsys.spiking import NormLIF
from fedsys.spiking.encoders import Direct, SigmaDelta
from fedsys.spiking.energy import COSTS
from fedsys.spiking.network import NormReLU

IMAGES = torch.rand(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def neurobench_on(network):
    models = pytest.importorskip("neurobench.models", reason="pip install --no-deps neurobench")
    from neurobench.metrics import static, workload

    model = models.TorchModel(network)
    for kind in (NormLIF, NormReLU, snntorch.Leaky):
        model.add_activation_module(kind)
    model.register_hooks()
    with torch.no_grad():
        network(IMAGES)
        batch = (model, None, (IMAGES, None))
        counts = workload.SynapticOperations()(*batch)
        sparsity, updates = (
            workload.ActivationSparsity()(*batch),
            workload.MembraneUpdates()(*batch),
        )
    model.cleanup_hooks()
    footprint = static.Footprint()(model)
    return Operations(
        counts["Effective_ACs"], counts["Effective_MACs"], updates, sparsity, footprint
    )


def warmed(settings, encoder):
    network = settings.build(Task(3, 16, 4), encoder)
    for _ in range(20):  # until the running statistics let the neurons fire
        network(IMAGES)
    network.layers[1].synapses.weight.data[::2] = 0
    return network.eval()


@pytest.mark.parametrize(
    ("settings", "encoder", "spiking_share"),
    [
        (SpikingCNN(steps=3, width=0.5), SigmaDelta(), (0.1, 0.9)),
        (SpikingCNN(steps=3, width=0.5, pool="max"), SigmaDelta(), (1, 1)),
        (SpikingResNet(steps=2, width=0.5, pool="stride"), Direct(), (0.1, 0.9)),
        (CNN(width=0.5), None, (0, 0)),
        (ResNet(width=0.5, pool="stride"), None, (0, 0)),
    ],
    ids=["averaged", "max", "residual", "twin", "residual twin"],
)
def test_the_operations_of_our_networks_are_neurobenchs(settings, encoder, spiking_share):
    network = warmed(settings, encoder)
    ours, theirs = count_operations(network, IMAGES), neurobench_on(network)
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.01)
    assert ours.footprint == theirs.footprint
    assert spiking_share[0] <= ours.accumulates / sum(ours[:2]) <= spiking_share[1]
    if settings.pool == "stride":  # else NeuroBench would see our layers' output after pooling
        assert ours.activation_sparsity == pytest.approx(theirs.activation_sparsity)


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 6, 3, groups=3, padding=2, padding_mode="reflect"),
            snntorch.Leaky(0.9, 0.5, init_hidden=True),
            nn.Flatten(),
            nn.Linear(6 * 18 * 18, 4),
        )

    def forward(self, x):
        self.layers[1].reset_mem()
        return sum(self.layers(x) for _ in range(3))


def test_every_count_of_an_snntorch_network_is_neurobenchs():
    network = Stepping().eval()
    ours = count_operations(network, IMAGES)
    assert ours.accumulates > 0
    assert ours[:5] == pytest.approx(neurobench_on(network)[:5], rel=0.01)


def test_each_neuron_is_updated_at_each_step_and_counted_before_pooling():
    found = count_operations(warmed(SpikingCNN(steps=3, width=0.5), Direct()), IMAGES)
    assert found.neuron_updates == 3 * (2 * 16 * 256 + 32 * 64 + 64)
    assert count_operations(Jelly(768), IMAGES).neuron_updates == 3 * 32


def test_each_layer_has_its_weights_work_and_that_of_the_neurons_behind_it():
    found = count_operations(warmed(SpikingCNN(steps=3, width=0.5), Direct()), IMAGES)
    updates = {name: layer.neuron_updates / 3 for name, layer in found.layers.items()}
    assert updates == {"conv1": 16 * 256, "conv2": 16 * 256, "conv3": 32 * 64, "fc1": 64, "fc2": 0}

    metrics = count_operations(Stepping().eval(), IMAGES).metrics()
    assert metrics["layer_energy_uj/fc1"] == pytest.approx(
        0.1e-6 * metrics["operations/accumulates"]
    )
    in_layers = metrics["layer_energy_uj/conv1"] + metrics["layer_energy_uj/fc1"]
    assert in_layers == pytest.approx(metrics["full_energy_uj/int"])


def test_a_neuron_update_costs_a_multiply_accumulate():
    assert Operations(100, 10, 1, 0, 0).picojoules(COSTS["int"]) == pytest.approx(10 + 11 * 3.2)
