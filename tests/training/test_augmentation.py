import math

import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms.functional import affine

from clients import Training
from fedsys.training.batches import augment, warp


def change(images, training, generator):
    return augment(images, torch.zeros(len(images)), training, generator, are_masks=False)[0]


def one(value):
    return torch.tensor([value], dtype=torch.float32)


def blob(x, y, side=33):
    """Smooth, and black at the edges."""
    places = torch.arange(side) - (side - 1) / 2
    return (-((places - x) ** 2 + (places[:, None] - y) ** 2) / 12).exp()[None, None]


def centres(images):
    places = torch.arange(images.shape[-1]) - (images.shape[-1] - 1) / 2
    shares = images[:, 0] / images[:, 0].sum((1, 2), keepdim=True)
    return shares.sum(1) @ places, shares.sum(2) @ places


@pytest.mark.parametrize(("degrees", "scale"), [(20, 1), (-75, 1.2), (0, 0.8)])
def test_turning_and_scaling_equal_torchvisions(degrees, scale):
    ours = warp(blob(5, -2), one(math.radians(degrees)), one(scale), torch.zeros(1, 2))
    theirs = affine(blob(5, -2), -degrees, [0, 0], scale, [0, 0], interpolation=2)
    assert_close(ours, theirs, atol=0.06, rtol=0)  # theirs is bilinear


def test_a_shift_by_whole_pixels_is_exact_and_the_edge_fills_the_gap():
    images = torch.rand(1, 3, 8, 8)
    shifted = warp(images, one(0), one(1), torch.tensor([[2 / 8, 0]]))
    assert_close(shifted, images[..., [0, 0, 0, 1, 2, 3, 4, 5]])


def test_each_image_draws_its_own_change_within_the_limits():
    def draws(**limits):
        images = blob(6, 0).repeat(300, 1, 1, 1)
        return centres(change(images, Training(**limits), torch.Generator().manual_seed(0)))

    x, y = draws(rotate=30)
    for values, low, high in [
        (torch.atan2(y, x).rad2deg(), -30, 30),
        (draws(zoom=0.25)[0], 4.5, 7.5),
        (draws(shift=0.1)[1], -3.3, 3.3),
        (draws(flip=True)[0], -6, 6),
    ]:
        ends = values.min().item(), values.max().item()
        assert ends == pytest.approx((low, high), abs=0.03 * (high - low))


def test_gamma_darkens_as_often_as_it_brightens():
    grey = torch.full((400, 3, 2, 2), 0.5)
    changed = change(grey, Training(gamma=2), torch.Generator().manual_seed(0))
    assert torch.equal(changed.amin((1, 2, 3)), changed.amax((1, 2, 3)))
    quantiles = changed.quantile(torch.tensor([0, 0.5, 1])).tolist()
    assert quantiles == pytest.approx([0.5**2, 0.5, 0.5**0.5], abs=0.03)


def test_the_frames_of_a_recording_move_alike():
    frames = torch.rand(4, 1, 2, 8, 8).repeat(1, 3, 1, 1, 1)
    changed = change(frames, Training(rotate=40, shift=0.2), torch.Generator().manual_seed(0))
    assert torch.equal(changed[:, 0], changed[:, 2])
    assert not torch.allclose(changed, frames, atol=0.1)


def test_by_default_nothing_is_changed_or_drawn():
    images, generator = torch.rand(2, 3, 8, 8), torch.Generator()
    before = generator.get_state()
    assert torch.equal(change(images.clone(), Training(), generator), images)
    assert torch.equal(generator.get_state(), before)


def test_a_picture_with_sharp_edges_stays_between_black_and_white():
    ink = (torch.rand(8, 1, 16, 16) > 0.2).float()
    changed = change(ink, Training(rotate=8, zoom=0.1), torch.Generator().manual_seed(0))
    assert (changed.min(), changed.max()) == (0, 1)
