"""Standardises a row's features and a regression's targets, inside the network.

The means and scales are frozen buffers, so they are saved and exported with the weights and travel
only once. Hooks apply them, so that the network keeps its class and the names of its weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.errors import InputError
from fedsys.tasks.base import Task

FEATURES = ("feature_mean", "feature_gain")
TARGETS = ("target_mean", "target_scale")
LOSS_UNIT = 3
"""The standard deviations in which the loss measures an error. A squared error then curves about as
little as a cross-entropy does, so that the learning rates of a classification suit it."""
ROUNDING = 1e-13
"""A variance under this share of the mean square is what rounding leaves of a constant."""


def add_scaling(network: nn.Module, task: Task, of_features: bool, of_targets: bool) -> nn.Module:
    """The network, with a scaling that does nothing but fill gaps until it is fitted."""
    if (of_features or of_targets) and isinstance(network, torch.jit.ScriptModule):
        raise InputError("A scripted network cannot be scaled. Set standardise: bool = False.")
    sizes = {FEATURES: task.channels * of_features, TARGETS: task.classes * of_targets}
    for (mean, factor), size in sizes.items():
        if size:
            network.register_buffer(mean, torch.zeros(size))
            network.register_buffer(factor, torch.ones(size))
    if of_features:
        network.register_forward_pre_hook(_standardise_features, prepend=True)
    if of_targets:
        network.register_forward_hook(_restore_outputs)
    return network


def list_scaling(network: nn.Module) -> list[str]:
    return [name for name in (*FEATURES, *TARGETS) if name in network._buffers]


def _standardise_features(network: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """z = (x - μ)/σ, and a gap is at the mean."""
    rows, *others = args
    z = (rows - network.feature_mean) * network.feature_gain
    return torch.where(rows.isnan(), 0.0, z), *others


def _restore_outputs(network: nn.Module, _: object, outputs: Tensor) -> Tensor:
    return restore_units(network, outputs)


def restore_units(network: Any, outputs: Tensor) -> Tensor:
    """ŷ = μ + σ·o, for the outputs o of its last layer."""
    if TARGETS[0] not in network._buffers:
        return outputs
    return outputs * network.target_scale + network.target_mean


def standardise_targets(network: Any, values: Tensor) -> Tensor:
    """Targets or outputs as the loss takes them, so that one learning rate suits any unit."""
    if TARGETS[0] not in network._buffers:
        return values
    return (values - network.target_mean) / (LOSS_UNIT * network.target_scale)


def add_up(samples: Images, of_features: bool, of_targets: bool) -> np.ndarray:
    """All that a client shares: n, Σx and Σx² over what is no gap, for features, then targets."""

    def measure(values: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(values.astype(np.float64))
        return np.stack([(~np.isnan(values)).sum(0), x.sum(0), np.square(x).sum(0)])

    features = [np.sum([*map(measure, samples.chunks())], 0)] if of_features else []
    return np.hstack(
        [np.zeros((3, 0)), *features, *([measure(samples.labels)] if of_targets else [])]
    )


def pool_robustly(sums: Sequence[np.ndarray]) -> np.ndarray:
    """Sums with the devices' median mean and median spread, which a minority cannot move far."""
    count, total, squares = np.ma.masked_array(np.stack(sums, 1))
    count = np.ma.masked_equal(count, 0)
    means = total / count
    mean = np.ma.median(means, 0)
    spreads = squares / count - 2 * mean * means + mean**2
    spread = np.ma.median(spreads, 0)
    spread = np.ma.where(spread > ROUNDING * mean**2, spread, spreads.mean(0))
    robust = np.ma.stack([np.ones(len(mean)), mean, spread + mean**2]).filled(0)
    # Shares of a 0 or 1 are bounded, and a category may be at a few devices alone.
    return np.where(np.all([_is_binary(own) for own in sums], 0), np.sum(sums, 0), robust)


def _is_binary(sums: np.ndarray) -> np.ndarray:
    count, total, squares = sums
    return (total == squares) & (total <= count) & (total == total.round())


def derive_scaling(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """μ = Σx/n and σ² = Σx²/n - μ². A constant has a σ of 0."""
    count, total, squares = sums
    mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    variance = square - mean**2
    return mean, np.sqrt(np.where(variance > ROUNDING * square, variance, 0))


def fit_scaling(network: Any, sums: np.ndarray) -> None:
    """From the sum of the clients' `add_up`."""
    mean, deviation = derive_scaling(sums)
    # A rare category would be far out in units of σ, so a 0 or 1 is only centred. A constant has
    # taught the network nothing, so that no other value of it may count later.
    gain = np.where(_is_binary(sums), 1, 1 / np.maximum(deviation, 1e-37)) * (deviation > 0)
    scale = np.where(deviation > 0, deviation, 1)
    for name, values in zip((*FEATURES, *TARGETS), (mean, gain, mean, scale), strict=True):
        if (buffer := network._buffers.get(name)) is not None:
            own = values[: len(buffer)] if name in FEATURES else values[-len(buffer) :]
            buffer.copy_(torch.from_numpy(own))
