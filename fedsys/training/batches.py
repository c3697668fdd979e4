"""A client's batches: the order of its samples, and random changes that keep their meaning."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.data.webp import CODINGS, transcode
from fedsys.parts.randomness import numpy_generator
from fedsys.training.settings import Training, batches_per_epoch


def batch_stream(examples: int, batch_size: int, start: int, *key: int) -> Iterator[np.ndarray]:
    """The indices of every batch from the `start`th on, shuffled anew for each epoch."""
    per_epoch = batches_per_epoch(examples, batch_size)
    first, skip = divmod(start, per_epoch)
    for epoch in count(first):
        order = numpy_generator(*key, epoch, "shuffle").permutation(examples)
        yield from np.split(order, batch_size * np.arange(1, per_epoch))[skip:]
        skip = 0


def rebalance(
    batches: Iterator[np.ndarray], labels: np.ndarray, balance: float, *key: int
) -> Iterator[np.ndarray]:
    """Batches of the same sizes, drawn with replacement and with p_i ∝ n_class(i)^-balance."""
    odds = np.bincount(labels)[labels] ** -float(balance)
    rng = numpy_generator(*key, "balance")
    for batch in batches:
        yield rng.choice(len(labels), len(batch), p=odds / odds.sum())


def cap_batches(batches: Iterator[np.ndarray], samples: int | None) -> Iterator[np.ndarray]:
    """The batches, up to `samples` images in all. The cut leaves no lone image at the end."""
    for position, batch in enumerate(batches):
        if samples is not None:
            if position and samples < 2:
                return
            batch, samples = batch[:samples], samples - len(batch)
        yield batch


def augment(
    images: Tensor, labels: Tensor, training: Training, generator: torch.Generator, are_masks: bool
) -> tuple[Tensor, Tensor]:
    """Each image gets its own draw. A mask moves with its picture, and all frames move alike."""
    count = len(images)
    device = images.device
    if training.flip:
        mirrored = torch.rand(count, generator=generator, device=device) < 0.5
        for batch in (images, labels) if are_masks else (images,):
            batch[mirrored] = batch[mirrored].flip(-1)
    if training.gamma > 1:
        draws = 2 * torch.rand(count, generator=generator, device=device) - 1
        images = images ** (training.gamma**draws).view(-1, *[1] * (images.dim() - 1))
    if training.rotate or training.zoom or training.shift:
        angle, zoom, *shift = 2 * torch.rand(4, count, generator=generator, device=device) - 1
        angles, scales = angle * math.radians(training.rotate), 1 + zoom * training.zoom
        motion = angles, scales, torch.stack(shift, 1) * training.shift
        images = warp(images, *motion)
        if images.dim() == 4:  # bicubic overshoots, and a stretched picture's white would turn grey
            images = images.clamp_(0, 1)
        if are_masks:
            labels = warp(labels[:, None].float(), *motion, "nearest")[:, 0].to(labels)
    if training.webp:
        picks = torch.randint(len(CODINGS), (count,), generator=generator, device=device)
        images, _ = transcode(images, [CODINGS[pick] for pick in picks.tolist()])
    return images, labels


def warp(
    images: Tensor, angles: Tensor, scales: Tensor, shifts: Tensor, mode: str = "bicubic"
) -> Tensor:
    """Shifted by (x, y) sides, then turned and scaled. The edge fills what comes into view.

    result(p) = image(R(angle)·p/scale - 2·shift), where p runs from -1 to 1 along a side.
    """
    cos, sin = angles.cos() / scales, angles.sin() / scales
    x, y = -2 * shifts.T
    matrices = torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)
    planes = images.flatten(1, -3)
    grid = F.affine_grid(matrices, list(planes.shape), align_corners=False)
    # Bilinear would blur away the few pixels that tell two small pictures apart.
    return F.grid_sample(planes, grid, mode, "border", align_corners=False).view_as(images)
