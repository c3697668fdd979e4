"""A measured lower bound on ε from one run, by Steinke et al., arXiv 2305.08846.

A fair coin decides for each canary whether it is trained on. Whoever can guess many of the coins
from the model has shown that the run was not private beyond some ε.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import binom
from torch import Tensor

from fedsys.data import Images
from fedsys.tasks.base import Objective

CONFIDENCE = 0.95
GUESSED = (1 / 8, 1 / 4, 1 / 2, 1)
"""The shares of the canaries for which guesses are tried. They share the 5% that may be wrong."""
BRIGHT = 0.1
"""The share of a picture's values that are white. Two such pictures have little in common."""
EPSILONS = np.arange(0, 20, 0.001)


class Bound(NamedTuple):
    epsilon: float
    right: int
    guesses: int
    canaries: int


def make_canaries(samples: Images, count: int, rng: np.random.Generator) -> Images:
    """Samples that are like no other: each value is one that some sample has in the same place.

    Those of a picture are black or white, which sets them further apart.
    """
    source = samples[rng.permutation(len(samples))[:1000]]
    rows = rng.integers(len(source), size=(count, *source.sample_shape))
    pixels = np.take_along_axis(source.pixels, rows, 0)
    if source.are_pictures:
        pixels = 255 * (rng.random(pixels.shape) < BRIGHT).astype(np.uint8)
    return source[rng.integers(len(source), size=count)].replace(pixels=pixels)


def score_canaries(objective: Objective, before: Tensor, after: Tensor, targets: Tensor) -> Tensor:
    """How far training has moved each one's output down its loss, beyond what it did to all."""
    usual = after.mean(0).expand_as(after).clone().requires_grad_()
    (slopes,) = torch.autograd.grad(objective.compute_loss(usual, targets), usual)
    moved = after - before
    return -(F.normalize(slopes.flatten(1)) * (moved - moved.mean(0)).flatten(1)).sum(1)


def bound_epsilon(scores: np.ndarray, coins: np.ndarray, delta: float) -> Bound:
    """The canaries with the highest scores are taken to be in, and those with the lowest out."""
    ranked = coins[np.argsort(scores, kind="stable")]
    bounds = []
    for share in GUESSED:
        half = max(1, int(share * len(coins) / 2))
        right = int(ranked[-half:].sum() + (~ranked[:half]).sum())
        counts = right, 2 * half, len(coins)
        bounds.append(Bound(refute(*counts, delta, (1 - CONFIDENCE) / len(GUESSED)), *counts))
    return max(bounds, key=lambda bound: (bound.epsilon, bound.guesses))


def refute(right: int, guesses: int, canaries: int, delta: float, error: float) -> float:
    """The greatest ε under which so many right guesses have a chance of less than `error`."""

    def is_plausible(epsilon: float) -> bool:
        # P ≤ P[W ≥ v] + 2·m·δ·max_i P[v > W ≥ v - i]/i, for W ~ Binomial(r, e^ε/(1 + e^ε))
        wins = binom(guesses, 1 / (1 + np.exp(-epsilon)))
        gaps = np.arange(1, right + 1)
        slack = (np.cumsum(wins.pmf(right - gaps)) / gaps).max(initial=0)
        return bool(wins.sf(right - 1) + 2 * canaries * delta * slack >= error)

    return float(EPSILONS[max(0, bisect_left(EPSILONS.tolist(), True, key=is_plausible) - 1)])
