"""Attacks that need only the attacker's own data and update."""

import torch
from torch import Tensor


def noise(
    update: Tensor, std: float, generator: torch.Generator | None = None, replace: bool = False
) -> Tensor:
    """The update plus N(0, std²), or with `replace` the noise alone."""
    draw = torch.empty_like(update).normal_(0, std, generator=generator)
    return draw if replace else update + draw


def sign_flip(update: Tensor, scale: float = 1.0) -> Tensor:
    """The update, backwards."""
    return -scale * update


def drift(update: Tensor, bias: float) -> Tensor:
    """u - b·|u|, at the length of u."""
    pulled = update - bias * update.abs()
    return pulled * (update.norm() / pulled.norm().clamp_min(1e-30))


def label_flip(labels: Tensor, classes: int) -> Tensor:
    """Class c becomes class C - 1 - c."""
    return classes - 1 - labels
