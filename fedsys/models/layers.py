"""A network as a row of layers, and how many of the first ones a budget freezes whole."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

SYNAPSES = nn.Conv2d | nn.Linear
NEGLIGIBLE = 0.1
"""The share of the importance that a device gives up, to stop backpropagation sooner."""


class Freezable(NamedTuple):
    """A convolution or a dense layer, with whatever follows it before the next."""

    parameters: list[nn.Parameter]
    """Those that learn."""
    operations: int
    """Its multiply-adds for one image, in all time steps."""
    convolves: bool

    @property
    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters)


@torch.no_grad()
def list_layers(model: nn.Module, image: Tensor) -> list[Freezable]:
    """In the order of a forward pass. Parameters whose module is never called go with the last."""
    operations: Counter[nn.Module] = Counter()

    def count(module: nn.Module, _: object, output: Tensor) -> None:
        if isinstance(module, nn.RNNBase) and isinstance(output[0], Tensor):
            matrices = sum(weight.numel() for weight in module.parameters() if weight.dim() == 2)
            operations[module] += output[0].shape[:-1].numel() * matrices
        weighs = isinstance(module, SYNAPSES)
        operations[module] += output.numel() * module.weight[0].numel() if weighs else 0  # type: ignore[index]

    with ExitStack() as hooks:
        for module in model.eval().modules():
            weighted = isinstance(module, SYNAPSES) or list(module.parameters(recurse=False))
            if weighted and not isinstance(module, torch.jit.ScriptModule):  # which takes no hook
                hooks.enter_context(module.register_forward_hook(count))
        model(image[None])

    layers: list[Freezable] = []
    left = dict.fromkeys(weight for weight in model.parameters() if weight.requires_grad)
    for module, cost in operations.items():
        if isinstance(module, SYNAPSES | nn.RNNBase) or not layers:
            layers.append(Freezable([], cost, isinstance(module, nn.Conv2d)))
        for parameter in module.parameters(recurse=False):
            if parameter in left:  # a tied weight belongs to its first use
                del left[parameter]
                layers[-1].parameters.append(parameter)
    layers = layers or [Freezable([], 0, False)]
    layers[-1].parameters.extend(left)
    return layers


def choose_depth(layers: Sequence[Freezable], share: float) -> int:
    """The most layers that can be frozen, such that the rest still hold `share` of the weights."""
    total = sum(layer.size for layer in layers)
    frozen = accumulate(layer.size for layer in layers[:-1])
    return sum(total - size >= share * total for size in frozen)


def deepen(layers: Sequence[Freezable], depth: int, importances: Sequence[float]) -> int:
    """`depth`, and any next layers that together matter little.

    The last convolution is left to learn, or if there is none, the last hidden layer.
    """
    convolutions = [place for place in range(depth, len(layers)) if layers[place].convolves]
    last = convolutions[-1] if convolutions else max(depth, len(layers) - 2)
    spare = NEGLIGIBLE * sum(importances[depth:])
    return depth + sum(lost < spare for lost in accumulate(importances[depth:last]))


def reach(layers: Sequence[Freezable], depth: int) -> float:
    """The share of the multiply-adds that lie after the first `depth` layers."""
    total = sum(layer.operations for layer in layers)
    return sum(layer.operations for layer in layers[depth:]) / total if total else 1.0
