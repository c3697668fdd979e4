"""Each way to a sum of clipped gradients, against autograd on one sample at a time."""

import pytest
import torch
from federation import random_images
from torch import nn

from clients import Client, SpikingClient, Training
from fedsys.experiment.resolution import resolve
from fedsys.models import Task
from fedsys.models.adapter import adapt
from fedsys.parts.layout import Layout, Sharing
from fedsys.privacy import gradients
from fedsys.runs.memory import NoMemory
from fedsys.spiking import NormLIF
from fedsys.training.hooks import Job

TASK = Task(3, 16, 3)
SPIKING = "encoder.name=direct model.steps=3 model.width=0.5 model.groups=4"
OURS = {
    "spiking": (SPIKING, True),
    "with a firing penalty": (f"{SPIKING} train.firing_penalty=2", True),
    "with TET": (f"{SPIKING} train.tet=true", False),
    "residual": (f"{SPIKING} model.name=spiking-resnet model.width=0.125", True),
    "strided": ("model.name=cnn model.width=0.25 model.groups=2 model.pool=stride", True),
    "mlp": ("model.name=mlp model.width=0.05", True),
}


class Mixing(nn.Module):
    """Each sample's answer depends on all of its batch."""

    def __init__(self, branches=False):
        super().__init__()
        self.linear, self.branches = nn.Linear(768, 3), branches

    def forward(self, x):
        x = x.flatten(1) + 5 * x.flatten(1).mean(0)
        return self.linear(-x if self.branches and x.sum() < 0 else x)


def open_round(network, training=None, kind=Client):
    client = kind(network, random_images(7, 16), training or Training(), NoMemory())
    client.sharing = Sharing(Layout(network.state_dict()).roles)
    job = Job(0, 1, {name: t.clone() for name, t in network.state_dict().items()})
    return client.open(job, torch.device("cpu")).adopt_network()


def clip_one_by_one(local, images, labels):
    """The sum, and a clip that shortens about half of them."""
    rows = []
    for image, label in zip(images.split(1), labels.split(1), strict=True):
        loss = local.trainer.loss(lambda: local.network(image), label)  # noqa: B023
        pieces = torch.autograd.grad(loss, list(local.parameters.values()))
        rows.append(torch.cat([piece.flatten() for piece in pieces]))
    rows = torch.stack(rows)
    clip = float(rows.norm(dim=1).median())
    return (rows * (clip / rows.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0), clip


def compare(local):
    images, labels = local.data.tensors()
    expected, clip = clip_one_by_one(local, images, labels)
    with torch.no_grad():
        found = gradients.sum_clipped(local, images, labels, clip)
    assert (found - expected).norm() < 1e-3 * expected.norm()
    assert all(weight.requires_grad and weight.grad is None for weight in local.parameters.values())


@pytest.mark.parametrize(("words", "in_one_pass"), OURS.values(), ids=OURS)
def test_our_networks(words, in_one_pass):
    experiment = resolve("quickstart", words.split())
    local = open_round(experiment.network(TASK), experiment.train, SpikingClient)
    assert gradients.keeps_samples_apart(local) == in_one_pass
    assert not local.layout.statistics
    compare(local)


@pytest.mark.parametrize("branches", [False, True])
def test_a_network_that_mixes_its_batch_sees_one_sample_at_a_time(branches):
    local = open_round(adapt(Mixing(branches), TASK))
    compare(local)
    assert (local.network in gradients._unmappable) == branches


def test_a_network_of_torchvisions_with_group_normalisation():
    from torchvision.models.resnet import BasicBlock

    block = BasicBlock(3, 3, norm_layer=lambda width: nn.GroupNorm(1, width))
    compare(open_round(adapt(nn.Sequential(block, nn.Flatten(), nn.Linear(768, 3)), TASK)))


@pytest.mark.parametrize("words", [SPIKING, "model.name=mlp"])
@pytest.mark.parametrize("value", [1e6, 1e30, float("nan")])
def test_no_sample_moves_the_sum_by_more_than_the_clip(words, value):
    local = open_round(resolve("quickstart", words.split()).network(TASK), kind=SpikingClient)
    images, labels = local.data.tensors()
    images[-1] *= value
    with torch.no_grad():
        sums = [gradients.sum_clipped(local, images[:n], labels[:n], 0.1) for n in (6, 7)]
    assert (sums[0] - sums[1]).norm() <= 0.1 * 1.001


def test_grouped_neurons_fire_on_the_kernels_as_in_plain_torch_and_alike_in_any_batch():
    network = resolve("quickstart", SPIKING.split()).network(TASK).train()
    images, _ = random_images(5, 16).tensors()
    blocks = [module for module in network.modules() if isinstance(module, NormLIF)]
    assert {block.choose_path(images) for block in blocks} == {"fused"}
    fused = network(images)
    torch.testing.assert_close(network(images[:1]), fused[:1])
    torch.testing.assert_close(network.eval()(images), fused)
    for block in blocks:
        block.path = "torch"
    torch.testing.assert_close(network(images), fused)
    assert fused.std(0).min() > 0
