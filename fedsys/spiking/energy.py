"""Energy per image, estimated from operation counts and measured spike rates (Eqs. 22-25).

This is the first paper's estimate. It leaves out the neurons, and counts average-pooled spikes as
accumulates. `fedsys.evaluation.operations` has the full one.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedsys.spiking.block import NormLIF
from fedsys.spiking.network import SpikingNet


class Costs(NamedTuple):
    """Picojoules per 32-bit operation, in 45 nm CMOS."""

    multiply_add: float
    accumulate: float


COSTS = {"int": Costs(3.2, 0.1), "float": Costs(4.6, 0.9)}
PAPERS_SETTINGS = {"data.name": "belgiumts", "model.name": "spiking-cnn", "encoder.name": "nrfe"}


def reproduces_paper(config: Mapping[str, Any]) -> bool:
    """Only then is this estimate shown, as it flatters spikes. It is always recorded."""
    return all(config.get(key) == value for key, value in PAPERS_SETTINGS.items())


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
    """Each operation of a network in evaluation mode, in the order of Table IV.

    Its FLOPs are those of Eq. 22, and its rate is averaged over `images`.
    """
    operations: list[Activity] = []
    counts = Counter[str]()

    def note(kind: str, flops: int, x: Tensor) -> None:
        counts[kind] += 1
        rate = int(x.count_nonzero()) / x.numel()
        multiplies = not operations and not net.encoder.emits_spikes
        operations.append(Activity(f"{kind}{counts[kind]}", flops, rate, net.steps, multiplies))

    def on_synapses(synapses: Any, inputs: tuple[Tensor], currents: Tensor) -> None:
        # ks²·C_in·C_out weights at each of M_out² places; a dense layer has one place.
        flops = synapses.weight.numel() * currents[0, 0].numel()
        note("fc" if isinstance(synapses, nn.Linear) else "conv", flops, inputs[0])

    def on_neurons(neurons: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        currents, pool = args
        note("bn", currents[0].numel(), currents)
        if pool:
            note("pool", currents[0].numel(), neurons.forward(currents, **kwargs))

    with ExitStack() as hooks:
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(on_synapses))
            elif isinstance(layer, NormLIF):
                hooks.enter_context(layer.register_forward_pre_hook(on_neurons, with_kwargs=True))
        net(images)
    return operations
