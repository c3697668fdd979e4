"""Fewer neurons in the first layers. A penalty on firing leaves many channels nearly silent."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from fedsys.exporting.agreement import Batch
from fedsys.exporting.c.source import LANES
from fedsys.exporting.plain import fold_norm
from fedsys.parts.randomness import FixedDraws
from fedsys.spiking import NormLIF
from fedsys.spiking.network import Layer, SpikingNet

AGREEMENT = 0.95
"""The share of validation answers that a cut must leave as they were."""


@torch.no_grad()
def prune(network: SpikingNet, validation: Sequence[Batch]) -> SpikingNet:
    """From the first layer on, each loses channels for as long as that costs no accuracy.

    They go a word at a time, as fewer would save nothing. A shortcut's channels all stay.
    """
    labels = torch.cat([own for _, own in validation if own is not None])

    def answer(candidate: SpikingNet) -> Tensor:
        return torch.cat([candidate(inputs, FixedDraws()).argmax(1) for inputs, _ in validation])

    before = answer(network)
    for place, pair in enumerate(pairwise(network.layers)):
        if not all(isinstance(layer, Layer) for layer in pair):
            continue
        whole, ranked = network, _rank_channels(network, place, validation)
        for width in reversed(range(LANES, len(ranked), LANES)):
            candidate = keep_channels(whole, place, ranked[:width].sort().values)
            after = answer(candidate)
            is_worse = (after == labels).sum() < (before == labels).sum()
            if is_worse or (after == before).double().mean() < AGREEMENT:
                break
            network = candidate
    return network


def keep_channels(network: SpikingNet, place: int, kept: Tensor) -> SpikingNet:
    """A copy, in which the layer at that place has only those."""
    network = deepcopy(network)
    layer, following = _get_pair(network, place)
    block = layer.neurons
    assert isinstance(block, NormLIF)
    weights = _group_by_input(following, block.channels)[:, :, kept]
    if isinstance(following.synapses, nn.Conv2d):
        following.synapses.weight.data = weights.movedim(2, 1).unflatten(2, (3, 3)).contiguous()
    else:
        following.synapses.weight.data = weights.flatten(1)
    layer.synapses.weight.data = layer.synapses.weight.data[kept]
    for table in (*block.parameters(), *block.buffers()):
        table.data = table.data[..., kept]
    block.channels = len(kept)
    return network


def _rank_channels(network: SpikingNet, place: int, batches: Sequence[Batch]) -> Tensor:
    """By the power of the currents that each causes in the next layer: rate·Σ (gain·w)²."""
    first = network.layers[: place + 1]
    outputs = (first(network.encode(inputs, FixedDraws())) for inputs, _ in batches)
    spikes = torch.stack([own.transpose(0, 1).flatten(1).sum(1) for own in outputs]).sum(0)
    _, following = _get_pair(network, place)
    assert isinstance(following.neurons, NormLIF)
    gains = fold_norm(following.neurons)[0].view(-1, following.neurons.channels).square().mean(0)
    power = gains @ _group_by_input(following, len(spikes)).square().sum(1)
    return (spikes * power).argsort(descending=True, stable=True)


def _get_pair(network: SpikingNet, place: int) -> tuple[Layer, Layer]:
    layer, following = network.layers[place], network.layers[place + 1]
    assert isinstance(layer, Layer) and isinstance(following, Layer)
    return layer, following


def _group_by_input(layer: Layer, channels: int) -> Tensor:
    """Its weights as outputs x places x input channels."""
    weights = layer.synapses.weight.data
    return weights.movedim(1, -1).reshape(len(weights), -1, channels)
