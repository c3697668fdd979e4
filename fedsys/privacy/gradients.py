"""The sum of a batch's gradients, each clipped by itself:  Σ_i g_i·min(1, C/‖g_i‖).

No sample may reach another's gradient. So a batch goes through a network in one pass only if all
its layers are known to keep samples apart. Any other network sees one sample at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn.grad import conv2d_weight

from fedsys.models.adapter import writes_to_itself
from fedsys.models.dense import DenseNet
from fedsys.models.isolation import isolate
from fedsys.parts.randomness import SECRET
from fedsys.parts.state import State
from fedsys.spiking import NormLIF, Readout, SpikeConv2d
from fedsys.spiking.network import Grouped, Layer, Residual, SpikingNet, TwinNet
from fedsys.system.plugins import is_own
from fedsys.training.local_round import LocalRound

WEIGHTED = (nn.Linear, Readout, nn.Conv2d, SpikeConv2d, nn.GroupNorm)
KEEP_APART = {*WEIGHTED, nn.Sequential, nn.Identity, nn.ReLU, Layer, Residual, Grouped}
KEEP_APART |= {SpikingNet, TwinNet, DenseNet}
MOST_VALUES = 25_000_000
"""Of the gradients that are held at a time."""
_unmappable: WeakSet[nn.Module] = WeakSet()


class Gradients(NamedTuple):
    """Those of one weight, for each sample."""

    squares: Tensor
    """Their squared lengths."""
    add_up: Callable[[Tensor], Tensor]
    """From a factor for each sample to the weighted sum."""


def sum_clipped(local: LocalRound, images: Tensor, labels: Tensor, clip: float) -> Tensor:
    """It is flat. A sample whose gradient is not finite counts as zero."""
    total = torch.zeros_like(local.start)
    places = dict(zip(local.layout.weights, total.split(local.layout.sizes), strict=True))
    for each in _differentiate(local, images, labels):
        lengths = torch.stack([own.squares.double() for own in each.values()]).sum(0).sqrt()
        factors = (clip / lengths).clamp(max=1).nan_to_num(0).to(total)
        for name, own in each.items():
            places[name] += own.add_up(factors).flatten()
    return total


def _differentiate(
    local: LocalRound, images: Tensor, labels: Tensor
) -> Iterator[dict[str, Gradients]]:
    network = local.network
    if keeps_samples_apart(local):
        with isolate(network, len(images), SECRET.seed()):
            each = _by_layer(local, images, labels)
        yield each
        return
    size = max(1, MOST_VALUES // local.layout.size)
    for batch in zip(images.split(size), labels.split(size), strict=True):
        with isolate(network, 1, SECRET.seed()):
            rows = _by_mapping(local, *batch) or _one_by_one(local, *batch)
        yield {name: _hold(own) for name, own in rows.items()}


def keeps_samples_apart(local: LocalRound) -> bool:
    network, trainer = local.network, local.trainer
    modules = set(network.modules())
    modules -= {m.neurons for m in modules if type(m) is Grouped}  # they take no statistics
    weights = [weight for module in modules for weight in module.parameters(recurse=False)]
    parts = [trainer.objective, *(m.encoder for m in modules if type(m) is SpikingNet)]
    return (
        {type(module) for module in modules} <= KEEP_APART
        and all(map(_is_plain, modules))
        and len(set(weights)) == len(weights)
        and not any(is_own(part.name) for part in parts)  # type: ignore[attr-defined]
        and not trainer.training.tet  # which uses the readout's weights outside its pass
    )


def _is_plain(module: nn.Module) -> bool:
    if isinstance(module, nn.Conv2d):
        is_padded_plainly = module.padding_mode == "zeros" and isinstance(module.padding, tuple)
        return module.groups == 1 and is_padded_plainly
    return True


def _hold(rows: Tensor) -> Gradients:
    rows = rows.flatten(1).float()
    squares = torch.linalg.vector_norm(rows, dim=1).square()
    return Gradients(squares, lambda factors: factors.to(rows) @ _make_finite(rows))


def _make_finite(values: Tensor) -> Tensor:
    """For a sample whose factor is zero, as 0·NaN is NaN."""
    return values.nan_to_num(0, 0, 0)


# One sample at a time.


def _compute_loss(local: LocalRound, weights: State, image: Tensor, label: Tensor) -> Tensor:
    trainer = local.trainer
    return trainer.loss(partial(trainer.logits, image[None], local.generator, weights), label[None])


def _by_mapping(local: LocalRound, images: Tensor, labels: Tensor) -> State | None:
    network = local.network
    is_fused = any(isinstance(module, NormLIF | SpikeConv2d) for module in network.modules())
    if is_fused or network in _unmappable or writes_to_itself(network):
        return None
    weights = {name: weight.detach() for name, weight in local.parameters.items()}
    gradient = torch.func.grad(partial(_compute_loss, local))
    try:
        return torch.vmap(gradient, (None, 0, 0), randomness="different")(weights, images, labels)
    except Exception:  # vmap refuses some layers and all branches on values, in many ways
        _unmappable.add(network)
        return None


@torch.enable_grad()
def _one_by_one(local: LocalRound, images: Tensor, labels: Tensor) -> State:
    weights = {name: weight for name, weight in local.parameters.items() if weight.requires_grad}
    rows = [
        torch.autograd.grad(_compute_loss(local, {}, *sample), weights, materialize_grads=True)
        for sample in zip(images, labels, strict=True)
    ]
    return {name: torch.stack([row[name] for row in rows]) for name in weights}


# All in one pass, from each layer's inputs a and its outputs' gradients δ.


def _by_layer(local: LocalRound, images: Tensor, labels: Tensor) -> dict[str, Gradients]:
    names = {weight: name for name, weight in local.parameters.items()}
    each: dict[str, Gradients] = {}
    for layer, (inputs, slopes) in _trace(local, images, labels).items():
        # Time is folded into the batch step by step, so row r is of sample r mod B.
        a, delta = (own.unflatten(0, (-1, len(images))) for own in (inputs, slopes))
        if isinstance(layer, nn.Linear):
            a, delta = (own.movedim(1, 0).flatten(1, -2) for own in (a, delta))
            of_weight, of_bias = _of_dense(a, delta), delta.sum(1)
        else:
            of_bias = _sum_by_channel(delta)
            rule = _of_convolution if isinstance(layer, nn.Conv2d) else _of_norm
            of_weight = _hold(rule(layer, a, delta))
        found = {layer.weight: of_weight, layer.bias: _hold(of_bias)}
        each |= {names[weight]: own for weight, own in found.items() if weight in names}
    return each


@torch.enable_grad()
def _trace(local: LocalRound, images: Tensor, labels: Tensor) -> dict[Any, tuple[Tensor, Tensor]]:
    """The weights are held still meanwhile, so that no time goes to their summed gradients."""
    passes: list[tuple[nn.Module, Tensor, GradientEdge]] = []

    def note(layer: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
        inputs = layer.rates(args[0]) if isinstance(layer, Readout) else args[0]
        output = output if output.requires_grad else output.requires_grad_().clone()
        passes.append((layer, inputs.detach(), get_gradient_edge(output)))
        return output

    trainer = local.trainer
    with ExitStack() as restoring:
        for weight in local.parameters.values():
            restoring.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        for layer in local.network.modules():
            if isinstance(layer, WEIGHTED) and layer.weight is not None:
                restoring.enter_context(layer.register_forward_hook(note, prepend=True))
        mean = trainer.loss(partial(trainer.logits, images, local.generator, {}), labels)
        slopes = torch.autograd.grad(len(images) * mean, [edge for *_, edge in passes])
    uses = defaultdict(list)  # a layer that is called again counts as having more steps
    for (layer, inputs, _), slope in zip(passes, slopes, strict=True):
        uses[layer].append((inputs, slope))
    return {
        layer: own[0] if len(own) == 1 else tuple(map(torch.cat, zip(*own, strict=True)))  # type: ignore[misc]
        for layer, own in uses.items()
    }


def _of_dense(a: Tensor, delta: Tensor) -> Gradients:
    """g = Σ_t δ_t·a_tᵀ is never formed, as ‖g‖² = Σ_st (a_s·a_t)·(δ_s·δ_t). Both are B x T x ..."""
    inputs, slopes = a.double(), delta.double()  # the terms may nearly cancel
    squares = ((inputs @ inputs.mT) * (slopes @ slopes.mT)).sum((1, 2))

    def add_up(factors: Tensor) -> Tensor:
        weighted = _make_finite(delta) * factors.to(delta)[:, None, None]
        return weighted.flatten(0, 1).T @ _make_finite(a).flatten(0, 1)

    return Gradients(squares.abs(), add_up)


def _of_convolution(layer: Any, a: Tensor, delta: Tensor) -> Tensor:
    """As one convolution with a group for each sample, whose batch is the steps."""
    samples, (outputs, *rest) = a.shape[1], layer.weight.shape
    form = layer.stride, layer.padding, layer.dilation, samples
    rows = conv2d_weight(a.flatten(1, 2), (samples * outputs, *rest), delta.flatten(1, 2), *form)
    return rows.unflatten(0, (samples, outputs))


def _of_norm(layer: Any, a: Tensor, delta: Tensor) -> Tensor:
    """g = Σ δ·â"""
    standardised = F.group_norm(a.flatten(0, 1), layer.num_groups, eps=layer.eps)
    return _sum_by_channel(delta * standardised.view_as(delta))


def _sum_by_channel(values: Tensor) -> Tensor:
    """From T x B x C x ... to B x C."""
    return values.sum([0, *range(3, values.dim())])
