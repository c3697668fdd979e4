"""NIR, the Neuromorphic Intermediate Representation: one time step of a spiking network."""

import io
import json
from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import nir
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.exporting.plain import fold_norm
from fedsys.models import Task
from fedsys.spiking import NormLIF
from fedsys.spiking.network import Layer, Residual, SpikingNet

DT = 1e-4
"""The seconds of a step. NIR's time is continuous, and snnTorch reads it at this step only."""
SPIKING = "model.name=spiking-cnn model.norm=tdbn model.reset=hard"


def check_exportable(network: nn.Module) -> SpikingNet:
    """Returns the network, or names the settings with which NIR could hold it."""
    if not isinstance(network, SpikingNet) or not all(map(_is_known, network.layers)):
        raise InputError(f"NIR is for the built-in spiking classifiers. Train one with {SPIKING}.")
    blocks = [module for module in network.modules() if isinstance(module, NormLIF)]
    lacks = {}
    if not all(block.shared for block in blocks):
        lacks["model.norm=tdbn"] = "weights that vary in time"
    if not all(block.hard_reset for block in blocks):
        lacks["model.reset=hard"] = "reset by subtraction"
    if any(isinstance(module, Layer) and module.pool == "max" for module in network.modules()):
        lacks["model.pool=avg"] = "max pooling"
    if lacks:
        raise InputError(
            f"NIR has no {' and no '.join(lacks.values())}. Train with {' '.join(lacks)}, or use "
            "--format onnx."
        )
    return network


@torch.no_grad()
def build_nir(network: SpikingNet, task: Task, metadata: dict[str, Any]) -> bytes:
    """It takes the encoder's output at each step. The logits are the mean of its outputs."""
    if task.has_rows:
        raise InputError("NIR cannot hold the scaling of a row's features. Use --format onnx.")
    graph = Builder(task.input_shape[1:] if task.frames else task.input_shape)
    for layer in network.layers:
        if isinstance(layer, Residual):
            shortcut = graph.last
            graph.add_layer(layer.first)
            graph.add_layer(layer.second, shortcut)
        elif isinstance(layer, Layer):
            graph.add_layer(layer)
    readout = network.readout
    bias = torch.zeros(len(readout.weight)) if readout.bias is None else readout.bias
    mean, scale = getattr(network, "target_mean", 0), getattr(network, "target_scale", 1)
    weight, shift = (readout.weight.T * scale).T, bias * scale + mean
    graph.add("readout", nir.Affine(weight.numpy(force=True), shift.numpy(force=True)))
    graph.add("output", nir.Output({"output": np.array([len(readout.weight)])}))
    about: dict[str, Any] = {key: json.dumps(value) for key, value in metadata.items()}
    about |= {
        "encoder": network.encoder.model_dump_json(),
        "steps": network.steps,
        "dt": DT,
    }
    file = io.BytesIO()
    nir.write(file, nir.NIRGraph(graph.nodes, graph.edges, metadata=about))
    return file.getvalue()


class Builder:
    """A chain of nodes, and the shape that comes out of its end."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.nodes: dict[str, Any] = {"input": nir.Input({"input": np.array(shape)})}
        self.edges: list[tuple[str, str]] = []
        self.last = "input"

    def add(self, kind: str, node: Any) -> None:
        name = kind if kind in ("readout", "output") else f"{kind}{len(self.nodes)}"
        self.nodes[name] = node
        self.edges.append((self.last, name))
        self.last = name

    def add_layer(self, layer: Layer, shortcut: str | None = None) -> None:
        """The normalisation is folded into the synapses."""
        block = layer.neurons
        synapses = layer.synapses
        assert isinstance(block, NormLIF)
        scale, shift = fold_norm(block)
        weight = synapses.weight * scale.view(-1, *[1] * (synapses.weight.dim() - 1))
        bias = shift if synapses.bias is None else shift + scale * synapses.bias
        if isinstance(synapses, nn.Conv2d):
            self._add_convolution(synapses, weight, bias)
        else:
            self._add_dense(weight, bias)
        self._add_neurons(block)
        if shortcut:
            self.edges.append((shortcut, self.last))  # NIR sums what enters a node
        if layer.pool:
            self.add("pool", nir.AvgPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])))
            self.shape = (self.shape[0], self.shape[1] // 2, self.shape[2] // 2)

    def _add_convolution(self, of: nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
        form = (of.stride, of.padding, of.dilation, of.groups)
        self.add("conv", nir.Conv2d(self.shape[1:], weight.numpy(), *form, bias.numpy()))
        self.shape = tuple(map(int, self.nodes[self.last].output_type["output"]))

    def _add_dense(self, weight: Tensor, bias: Tensor) -> None:
        if len(self.shape) == 3:
            # From the end, so that it holds whether or not a reader adds a batch in front.
            self.add("flatten", nir.Flatten({"input": np.array(self.shape)}, -3, -1))
            # Our dense layers take their input with the channels last.
            weight = weight.unflatten(1, (-1, self.shape[0])).transpose(1, 2).flatten(1)
        self.add("dense", nir.Affine(weight.numpy(), bias.numpy()))
        self.shape = (len(weight),)

    def _add_neurons(self, block: NormLIF) -> None:
        """τ·dv/dt = -v + r·I. A step is v ← λ·v + (1 - λ)·r·I, with λ = 1 - dt/τ.

        Norse takes r to be 1, so the factor 1 - λ goes into the threshold.
        """
        leak, threshold, _ = block.neuron
        values = {"tau": DT / (1 - leak), "r": 1, "v_threshold": threshold * (1 - leak)}
        values |= {"v_leak": 0, "v_reset": 0}
        arrays = {name: np.full(self.shape, value, np.float32) for name, value in values.items()}
        self.add("lif", nir.LIF(**arrays))


def _is_known(layer: nn.Module) -> bool:
    if isinstance(layer, Residual):
        return _is_known(layer.first) and _is_known(layer.second)
    return isinstance(layer, Layer) and isinstance(layer.neurons, NormLIF)


def count_neurons(file: bytes) -> int:
    nodes = nir.read(io.BytesIO(file)).nodes.values()
    return sum(node.tau.size for node in nodes if isinstance(node, nir.LIF))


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
