"""Energy per image, estimated from operation counts and measured spike rates (Eqs. 22-25).

SpikingJelly's counters do not serve here: they take only tensors of 0 and 1 for spikes, where the
paper also counts signed and average-pooled ones as accumulates.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.spiking.network import Layer, SpikingNet


class Costs(NamedTuple):
    """Picojoules per 32-bit operation, in 45 nm CMOS."""

    multiply_add: float
    accumulate: float


COSTS = {"int": Costs(3.2, 0.1), "float": Costs(4.6, 0.9)}


class Activity(NamedTuple):
    """What one operation of the network does for one image."""

    name: str
    flops: int
    rate: float
    """The share of its inputs that are not zero, per time step."""
    steps: int
    multiplies: bool = False

    def cnn_pj(self, costs: Costs) -> float:
        return self.flops * costs.multiply_add  # Eq. 24

    def snn_pj(self, costs: Costs) -> float:
        cost = costs.multiply_add if self.multiplies else costs.accumulate
        return self.flops * self.rate * self.steps * cost  # Eq. 25


@torch.no_grad()
def measure(net: SpikingNet, images: Tensor) -> list[Activity]:
    """The activity of every operation of a network in evaluation mode, averaged over `images`."""
    return [
        Activity(
            name,
            flops,
            rate=int(x.count_nonzero()) / x.numel(),
            steps=net.steps,
            multiplies=position == 0 and not net.encoder.emits_spikes,
        )
        for position, (name, flops, x) in enumerate(_operations(net, images))
    ]


def _operations(net: SpikingNet, images: Tensor) -> Iterator[tuple[str, int, Tensor]]:
    """Each operation's name, FLOPs (Eq. 22) and input, in the order of the paper's Table IV."""
    x = net.encode(images)
    counts = dict.fromkeys(["conv", "fc", "bn", "pool"], 0)

    def named(kind: str) -> str:
        counts[kind] += 1
        return f"{kind}{counts[kind]}"

    for layer in cast(list[Layer], net.layers):
        currents = layer.currents(x)
        # ks²·C_in·C_out weights at each of M_out² places; a dense layer has one place.
        flops = layer.synapses.weight.numel() * currents[0, 0].numel()
        yield named("fc" if isinstance(layer.synapses, nn.Linear) else "conv"), flops, x
        yield named("bn"), currents[0].numel(), currents
        x = layer.neurons(currents)
        if layer.pool:
            yield named("pool"), x[0].numel(), x
            x = F.avg_pool2d(x, 2)
    yield named("fc"), net.readout.weight.numel(), x
