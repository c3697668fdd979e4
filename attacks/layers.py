"""What an attacker who knows the model makes of its layers."""

import torch
from torch import Tensor

from attacks.disguise import unit
from fedsys.parts.layout import Layout


def list_scales(model: Layout) -> list[int]:
    """The layers that are a normalisation's scales."""
    variances = [name.replace("weight", "running_var") for name in model.weights]
    return [layer for layer, name in enumerate(variances) if name in model.statistics]


def list_synapses(model: Layout) -> list[int]:
    """The layers that are matrices or filters, or in a model with none the first layer."""
    matrices = {layer for layer, shape in enumerate(model.shapes) if len(shape) > 1}
    return sorted(matrices - set(list_scales(model))) or [0]


def view_matrix(model: Layout, layer: int) -> Tensor:
    """A layer's weights, with a row for each neuron."""
    return model.flat.split(model.sizes)[layer].view(*model.shapes[layer][:1] or (1,), -1)


def find_inputs(benign: Tensor, model: Layout, layer: int) -> Tensor:
    """The directions of a layer's input, loudest first: a neuron's update is a mix of inputs."""
    rows = benign.split(model.sizes, 1)[layer].reshape(-1, view_matrix(model, layer).shape[1])
    return torch.linalg.svd(rows, full_matrices=False).Vh


def collapse_layer(model: Layout, layer: int, direction: Tensor) -> Tensor:
    """The layer at its own length, with half of its neurons along `direction` and half against."""
    weights = view_matrix(model, layer)
    leanings = weights @ direction
    signs = torch.where(leanings > leanings.median(), 1, -1)
    return weights.norm() * unit(signs[:, None] * direction)


def place(values: Tensor, model: Layout, layer: int) -> Tensor:
    """A d-vector that is zero but for one layer."""
    flat = torch.zeros_like(model.flat)
    flat.split(model.sizes)[layer].copy_(values.flatten())
    return flat


def keep_only(model: Layout, layers: list[int]) -> Tensor:
    """The weights of these layers, and zero for the rest."""
    return torch.stack([place(view_matrix(model, layer), model, layer) for layer in layers]).sum(0)


def turn_layer(model: Layout, layer: int) -> Tensor:
    """Pairs of its neurons turned into each other: (a, b)' = (b, -a). An odd one out stays."""
    rows = view_matrix(model, layer)
    pairs = len(rows) // 2
    return torch.cat([rows[pairs : 2 * pairs], -rows[:pairs], 0 * rows[2 * pairs :]])
