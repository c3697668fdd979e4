"""Runs a NIR file by the format's own equations, to check what has been written."""

import io
from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import nir
import torch
import torch.nn.functional as F
from torch import Tensor


def load_nir(file: bytes) -> Callable[[Tensor], Tensor]:
    """From the (T·B) x ... inputs of all steps to B x classes logits."""
    graph = nir.read(io.BytesIO(file))
    steps = int(graph.metadata["steps"])
    dt = float(graph.metadata["dt"])
    sources = {name: [a for a, b in graph.edges if b == name] for name in graph.nodes}

    def logits(inputs: Tensor) -> Tensor:
        outputs: dict[str, Tensor] = {}
        for name in TopologicalSorter(sources).static_order():
            entering = [outputs[source] for source in sources[name]] or [inputs]
            outputs[name] = _apply(graph.nodes[name], sum(entering[1:], entering[0]), steps, dt)
        return outputs["output"].unflatten(0, (steps, -1)).mean(0)

    return logits


def _apply(node: Any, x: Tensor, steps: int, dt: float) -> Tensor:
    if isinstance(node, nir.Conv2d):
        form = (list(map(int, pair)) for pair in (node.stride, node.padding, node.dilation))
        stride, padding, dilation = form
        weight, bias = torch.tensor(node.weight), torch.tensor(node.bias)
        return F.conv2d(x, weight, bias, stride, padding, dilation, int(node.groups))
    if isinstance(node, nir.Affine):
        return F.linear(x, torch.tensor(node.weight), torch.tensor(node.bias))
    if isinstance(node, nir.AvgPool2d):
        return F.avg_pool2d(x, node.kernel_size.tolist(), node.stride.tolist())
    if isinstance(node, nir.Flatten):
        return x.flatten(int(node.start_dim), int(node.end_dim))
    if isinstance(node, nir.LIF):
        return _fire(node, x.unflatten(0, (steps, -1)), dt)
    return x  # the input and the output


def _fire(node: Any, currents: Tensor, dt: float) -> Tensor:
    tau, r, rest = map(torch.tensor, (node.tau, node.r, node.v_leak))
    threshold, reset = map(torch.tensor, (node.v_threshold, node.v_reset))
    v = rest
    spikes = []
    for current in currents:
        v = v + dt / tau * (rest - v + r * current)
        spikes.append(v > threshold)
        v = torch.where(spikes[-1], reset, v)
    return torch.cat(spikes).float()
