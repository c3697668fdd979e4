import pytest
import torch

import attacks


@pytest.mark.parametrize(("replace", "mean"), [(False, 3), (True, 0)])
def test_noise_is_added_or_replaces(replace, mean):
    noisy = attacks.noise(torch.full((100_000,), 3.0), 0.5, replace=replace)
    assert (float(noisy.mean()), float(noisy.std())) == pytest.approx((mean, 0.5), abs=0.01)


def test_flips():
    assert attacks.sign_flip(torch.tensor([1.0, -2.0]), 2).tolist() == [-2, 4]
    assert attacks.label_flip(torch.tensor([0, 3, 9]), 10).tolist() == [9, 6, 0]
