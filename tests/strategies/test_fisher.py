import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.testing import assert_close

from fedsys.models import SpikingCNN, Task
from fedsys.spiking.encoders import Direct
from strategies.act import fisher
from strategies.fttq import TernaryWeights

IMAGES, LABELS = (
    torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0)),
    torch.arange(5) % 3,
)


def loss_of(network):
    return lambda images, labels: F.cross_entropy(network(images), labels)


def test_fisher_equals_torchs_per_sample_gradients():
    net = nn.Sequential(
        nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(72, 3)
    ).eval()

    def loss(weights, image, label):
        return F.cross_entropy(functional_call(net, weights, image[None]), label[None])

    each = vmap(grad(loss), (None, 0, 0))(dict(net.named_parameters()), IMAGES, LABELS)
    expected = torch.cat([g.flatten(1) for g in each.values()], 1).square().mean(0)
    assert_close(fisher(loss_of(net), list(net.parameters()), IMAGES, LABELS), expected)


def test_a_fused_networks_fisher_equals_a_loop_over_plain_spikingjelly():
    fused, plain = (SpikingCNN(width=0.25, fused=f).build(Task(3, 8, 3), Direct()) for f in (1, 0))
    for _ in range(20):
        fused(IMAGES)
    plain.eval().load_state_dict(fused.eval().state_dict())
    squares = []
    for image, label in zip(IMAGES, LABELS, strict=True):
        plain.zero_grad()
        F.cross_entropy(plain(image[None]), label[None]).backward()
        squares.append(torch.cat([weight.grad.flatten() for weight in plain.parameters()]) ** 2)
    ours = fisher(loss_of(fused), list(fused.parameters()), IMAGES, LABELS)
    assert ours[:100].max() > 1e-6
    assert_close(ours, torch.stack(squares).mean(0), rtol=1e-3, atol=1e-8)


def test_ternary_weights_pass_gradients_to_the_latent_ones_and_the_scale():
    latent = torch.tensor([[1.0, -0.5, 0.04, 0.3]], requires_grad=True)
    ternary = TernaryWeights({"w": latent}, threshold=0.05)
    weights = ternary()["w"]
    assert_close(weights, 0.6 * torch.tensor([[1.0, -1, 0, 1]]))
    weights.backward(torch.tensor([[1.0, 2, 3, 4]]))
    assert latent.grad.tolist() == [[1, 2, 3, 4]]
    assert_close(ternary.log_scales["w"].grad, torch.tensor(0.6 * (1 - 2 + 4)))


def test_the_ternary_scale_follows_the_latent_weights():
    latent = torch.tensor([[1.0, -0.5]])
    ternary = TernaryWeights({"w": latent}, threshold=0.05)
    latent *= 4
    assert ternary()["w"].tolist() == [[3, -3]]
