import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from fedsys.models import CNN, Semantic, SpikingCNN, Task
from fedsys.semantic import esc
from fedsys.semantic.heatmaps import overlay, upsample
from fedsys.spiking.encoders import SignedRate


class Small:
    """A is the input itself. Q is piecewise linear in it, and rises with it."""

    def __init__(self):
        self.hidden, self.out = torch.rand(6, 18).double() / 20, torch.rand(2, 6).double()

    def activations(self, images):
        return images

    def semantics(self, a):
        return (a.flatten(1) @ self.hidden.T - 0.2).relu() @ self.out.T

    def decide(self, q):
        return torch.stack([0 * q[:, 0], 3 * q[:, 0] - q[:, 1]], 1)


def equation_24(net, a, feature):
    """ϱ and G, with autograd's own second and third derivatives of exp(Q_l)."""
    a = a.clone().requires_grad_()
    q = net.semantics(a[None])[0, feature]
    (first,) = torch.autograd.grad(q.exp(), a, create_graph=True)
    rho = torch.empty_like(a)
    for k, i, j in torch.cartesian_prod(*map(torch.arange, a.shape)):
        second = torch.autograd.grad(first[k, i, j], a, create_graph=True)[0][k, i, j]
        third = torch.autograd.grad(second, a, retain_graph=True)[0][k, i, j]
        rho[k, i, j] = (second / (2 * second + a[k].sum() * third)).detach()
    return rho, torch.autograd.grad(q, a)[0]


def test_coefficients_and_maps_equal_autograds_derivatives():
    net, a = Small(), torch.rand(2, 3, 3).double()
    expected = []
    for feature, sign in enumerate([1, -1]):  # the second feature speaks against class 1
        rho, g = equation_24(net, a, feature)
        assert g.min() > 0
        assert_close(esc.coefficients(g, a), rho)
        weighted = ((rho * g).sum((1, 2), keepdim=True) * a).sum(0)
        expected.append(F.leaky_relu(sign * weighted, 0.3))
    explanation = esc.explain(net, a, target=1, slope=0.3)
    assert_close(explanation.features, torch.stack(expected))
    combined = 3 * expected[0] + expected[1]
    assert_close(explanation.combined / explanation.combined.sum(), combined / combined.sum())


def test_the_pole_at_negative_gradients_is_guarded():
    a = torch.ones(1, 2, 2)
    assert 0 < esc.coefficients(torch.full((1, 2, 2), -2 / 4), a).max() <= 0.5


@pytest.mark.parametrize("settings", [Semantic(), CNN(), SpikingCNN(steps=4)], ids=lambda s: s.name)
def test_maps_change_when_the_weights_after_them_are_randomised(settings):
    net, image = settings.build(Task(3, 48, 2), SignedRate()), torch.rand(3, 48, 48)
    for _ in range(20):
        net(torch.rand(2, 3, 48, 48))
    before = upsample(esc.explain(net.eval(), image, 1).combined, (48, 48))
    assert (upsample(esc.explain(net, image, 1).combined, (48, 48)) == before).all()
    for layer in net.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    after = upsample(esc.explain(net, image, 1).combined, (48, 48))
    assert abs(after - before).max() > 0.25


def test_an_overlay_is_red_where_the_map_peaks():
    heatmap = torch.zeros(4, 4)
    heatmap[3, 1] = 1
    panel = overlay(Image.new("RGB", (200, 80), "grey"), heatmap, "fire")
    (red, _, blue), (cold_red, _, cold_blue) = panel.getpixel((75, 70)), panel.getpixel((190, 40))
    assert panel.size == (200, 80)
    assert red > blue + 30
    assert cold_red < cold_blue


def test_zooms_place_a_peak_more_finely_than_one_coarse_map():
    def coarse(image):
        maps = F.avg_pool2d(image, 16)
        return esc.Explanation(maps, torch.ones(1), maps[0])

    image = torch.zeros(1, 48, 48)
    image[0, 17:20, 17:20] = 1
    for zooms, on_the_spot in [((1,), False), ((1, 2, 3), True)]:
        heatmap = upsample(esc.average_zooms(coarse, image, zooms).combined, (48, 48))
        assert bool(image.flatten()[heatmap.argmax()]) == on_the_spot
