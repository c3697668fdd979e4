from statistics import NormalDist

import pytest
import torch
from spikingjelly.activation_based.neuron import IFNode
from torch.testing import assert_close

from fedsys.parts.randomness import Noise
from fedsys.spiking import encoders

FOR_PICTURES = [kind for kind in encoders.ENCODERS if kind is not encoders.Frames]


def encode(encoder, images, steps, training=True):
    """T x B x C x H x W."""
    return encoder(images, steps, Noise(images, training)).unflatten(0, (steps, -1))


def stretched(images):
    planes = [(p - p.min()) / (p.max() - p.min()) for p in images.flatten(0, 1)]
    return torch.stack(planes).view_as(images)


def test_nrfe_has_the_papers_mean_and_std_unless_they_are_set():
    nrfe = encoders.NRFE().fitted(side=28, channels=3, batch_size=8, epochs=2)
    assert nrfe.mean == pytest.approx(sum((2 * i - 1) / (2 * 25) for i in range(1, 29)) / 28)
    assert (nrfe.mean, nrfe.std) == pytest.approx((0.56, 1.92))
    assert encoders.NRFE(mean=0, std=3).fitted(28, 3, 8, 2) == encoders.NRFE(mean=0, std=3)


def test_receptive_field_is_equation_16_on_the_centred_image():
    images, g = torch.rand(2, 3, 6, 6).double(), torch.randn(2, 3, 6, 6).double()
    x = stretched(images) - stretched(images).mean((2, 3), keepdim=True)
    q = x + g
    expected = ((q >= x) & (q >= g)).double() - ((q <= x) & (q <= g)).double()
    assert torch.equal(encoders.receptive_field(images, g), expected)


@pytest.mark.parametrize(
    ("encoder", "positive"),
    [
        (encoders.NRFE(mean=0.56, std=1.92), NormalDist().cdf(0.56 / 1.92)),
        (encoders.Gaussian(), 0.5),
    ],
)
def test_g_is_drawn_anew_at_each_step(encoder, positive):
    images = torch.rand(2, 3, 4, 4)
    bright = images > images.mean((2, 3), keepdim=True)
    expected = torch.where(bright, positive, positive - 1)
    assert_close(encode(encoder, images, 4000).mean(0), expected, atol=0.04, rtol=0)


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [
        (encoders.Rate(), stretched),
        (encoders.SignedRate(), lambda x: 2 * stretched(x) - 1),
        (encoders.SignedRate(gain=0.5, stretch=False), lambda x: x - 0.5),
        (encoders.SigmaDelta(), lambda x: 2 * stretched(x) - 1),
        (encoders.Direct(), lambda x: 2 * stretched(x) - 1),
    ],
)
def test_the_mean_over_time_is_the_image(encoder, expected):
    images = 0.2 + 0.5 * torch.rand(2, 3, 4, 5)
    assert_close(encode(encoder, images, 4000).mean(0), expected(images), atol=0.04, rtol=0)


def test_sigma_delta_is_an_integrate_and_fire_neuron_that_starts_half_charged():
    images = torch.rand(2, 3, 6, 6).double()
    v = 2 * stretched(images) - 1
    currents = v.abs().repeat(7, 1, 1, 1, 1)
    currents[0] += 0.5
    spikes = IFNode(v_reset=None, step_mode="m")(currents)
    assert torch.equal(encode(encoders.SigmaDelta(), images, 7), spikes * v.sign())


@pytest.mark.parametrize("kind", FOR_PICTURES)
def test_an_image_is_encoded_the_same_in_any_batch_when_evaluating(kind):
    encoder, images = kind().fitted(8, 3, 8, 2), torch.rand(5, 3, 8, 8)
    together = encode(encoder, images, 4, training=False)
    assert torch.equal(encode(encoder, images[3:4], 4, training=False), together[:, 3:4])
    assert encoder.emits_spikes == (set(together.unique().tolist()) <= {-1, 0, 1})


@pytest.mark.parametrize("kind", FOR_PICTURES)
def test_a_blank_image_gives_finite_input(kind):
    assert encode(kind().fitted(8, 3, 8, 2), torch.ones(1, 3, 8, 8), 2).isfinite().all()
