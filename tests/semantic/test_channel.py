import pytest
import torch

from fedsys.parts.randomness import Noise
from fedsys.semantic.channel import Channel, unit_power

COUNT = 20_000


def sent_and_received(channel, training=True):
    images = torch.rand(COUNT, 1, 2, 2)
    sent = unit_power(7 * torch.randn(COUNT, 16) + 3)
    return sent, channel(sent, Noise(images, training))


@pytest.mark.parametrize(("snr_db", "training"), [(-5, True), (10, True), (10, False), (25, True)])
def test_the_measured_snr_is_the_one_that_was_set(snr_db, training):
    sent, received = sent_and_received(Channel("awgn", snr_db), training)
    measured = 10 * (sent.square().mean() / (received - sent).square().mean()).log10()
    assert float(measured) == pytest.approx(snr_db, abs=0.05)


def test_rayleigh_fading_has_an_exponential_power_gain_and_the_mean_snr():
    sent, received = sent_and_received(Channel("rayleigh", 20))
    gain = (sent * received).mean(1, keepdim=True)  # least squares, as the power is 1
    assert float((gain.square() > 1).float().mean()) == pytest.approx(1 / torch.e, abs=0.01)
    noise = (received - gain * sent).square().sum(1).mean() / 15
    assert float(10 * (gain.square().mean() / noise).log10()) == pytest.approx(20, abs=0.1)
