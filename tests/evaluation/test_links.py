import io

import numpy as np
import pytest
import torch
from PIL import Image

from fedsys.data.webp import Coding, transcode
from fedsys.evaluation.links import Files, Point, bit_error_rate, delivery_rate
from fedsys.parts.randomness import Noise
from fedsys.semantic import Channel

TRIALS = 200_000


@pytest.mark.parametrize("kind", ["awgn", "rayleigh"])
def test_the_answers_error_rate_is_that_of_the_semantic_models_own_channel(kind):
    sent = torch.ones(TRIALS, 8)
    flipped = Channel(kind, -5)(sent, Noise(sent, training=True)).sum(1) < 0
    expected = bit_error_rate(Point(kind, -5, symbols=4))
    assert float(flipped.double().mean()) == pytest.approx(expected, rel=0.03)


def test_a_file_arrives_as_often_as_a_fading_channel_has_the_capacity():
    gains = np.random.default_rng(0).exponential(size=TRIALS)
    bits = np.array([100, 300, 10**7])
    arrived = (100 * np.log2(1 + 10 * gains)[:, None] >= bits).mean(0)
    assert delivery_rate(bits, Point("rayleigh", 10, 100)) == pytest.approx(arrived, abs=0.005)


@pytest.mark.parametrize(("symbols", "accuracy"), [(9, 0.5), (10, 0), (20, 0.5), (40, 1)])
def test_a_picture_that_does_not_fit_is_sent_smaller_or_guessed(symbols, accuracy):
    bits, right = np.array([[10, 10], [20, 40]]), np.array([[False, False], [True, True]])
    files = Files(bits, right, guessed=np.array([True, False]))
    assert files.accuracy(1, Point("awgn", 0, symbols)) == accuracy  # a bit for each symbol


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_arrives_as_its_webp_file_has_it(channels):
    images = torch.randint(256, (1, channels, 24, 24)) / 255
    pixels = (255 * images[0]).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", quality=25)
    arrived, (size, smaller) = transcode(
        images.repeat(2, 1, 1, 1), [Coding(1, 25), Coding(0.25, 25)]
    )
    assert smaller < size == len(file.getvalue())
    expected = np.atleast_3d(Image.open(file).convert("RGB" if channels == 3 else "L"))
    assert (255 * arrived[0].permute(1, 2, 0)).round().tolist() == expected.tolist()
