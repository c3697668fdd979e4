"""The work that any network does for one image, by NeuroBench's rules, and its energy.

An operation counts only if neither its input nor its weight is zero. It is an accumulate if the
layer's whole input is in {-1, 0, 1}, and otherwise a multiply-accumulate.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.evaluation.recurrence import Recurrent, replay
from fedsys.evaluation.view import View
from fedsys.models.features import find_frozen
from fedsys.models.isolation import isolate
from fedsys.spiking import NormLIF, energy
from fedsys.spiking.energy import COSTS, Costs
from fedsys.spiking.network import Grouped, NormReLU, SpikingNet

Synapses = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
UNCOUNTED: tuple[type[nn.Module], ...] = (nn.MultiheadAttention,)
UNCOUNTED += (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
UNCOUNTED += (nn.Bilinear, torch.jit.ScriptModule)
"""Their work is not seen, so a network with one gets no count rather than a low one."""
ENERGY_IMAGES = 64


class Operations(NamedTuple):
    accumulates: float
    multiply_accumulates: float
    neuron_updates: float
    """One for each spiking neuron at each step. It also does the normalisation's work."""
    activation_sparsity: float
    """The share of the outputs of neurons and ReLUs, before pooling, that are zero."""
    footprint: int
    """The bytes of the weights and buffers."""
    layers: Mapping[str, "Operations"] = {}
    """The share of each layer of weights, with the neurons that follow it, in the order of use."""

    def picojoules(self, costs: Costs) -> float:
        multiplying = self.multiply_accumulates + self.neuron_updates
        return self.accumulates * costs.accumulate + multiplying * costs.multiply_add

    def metrics(self) -> dict[str, float]:
        found = {f"operations/{n}": value for n, value in self._asdict().items() if n != "layers"}
        for kind, costs in COSTS.items():
            found[f"full_energy_uj/{kind}"] = self.picojoules(costs) / 1e6
        for name, layer in self.layers.items():
            found[f"layer_energy_uj/{name}"] = layer.picojoules(COSTS["int"]) / 1e6
        return found


@torch.no_grad()
def count_operations(network: nn.Module, images: Tensor) -> Operations:
    """The mean over the images. Layers that are functions and not modules are not seen."""
    tallies: dict[nn.Module | None, Counter[str]] = defaultdict(Counter)
    latest: nn.Module | None = None

    def tally(layer: nn.Module | None = None) -> Counter[str]:
        """That of a layer of weights, or else of the one that ran last."""
        nonlocal latest
        latest = latest if layer is None else layer
        return tallies[latest]

    def on_synapses(layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        x = [*args, *kwargs.values()][0]
        tally(layer)[_name_operation(x)] += _meetings(layer, layer.weight, x)

    def on_recurrent(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for sweep in replay(layer, *args, **kwargs):
            tally(layer)["multiply_accumulates"] += sweep.gatings
            for x, weight in sweep.products:
                tally(layer)[_name_operation(x)] += _meetings(layer, weight, x)

    def on_neurons(layer: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if isinstance(layer, NormLIF | NormReLU):  # which may have pooled
            output = layer.forward(*args[:1], **{k: v for k, v in kwargs.items() if k != "pool"})
        output = output[0] if isinstance(output, tuple) else output
        tally()["outputs"] += output.numel()
        tally()["active"] += int(output.count_nonzero())
        tally()["neuron_updates"] += output.numel() if _spikes(layer) else 0

    def on_groups(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        # Unlike a batch's running statistics, a sample's own cannot be folded into the weights.
        tally()["multiply_accumulates"] += 2 * args[0].numel()

    with ExitStack() as hooks, isolate(network.eval(), len(images), "operations"):
        for layer in network.modules():
            if isinstance(layer, Synapses):
                hooks.enter_context(layer.register_forward_pre_hook(on_synapses, with_kwargs=True))
            elif isinstance(layer, Recurrent):
                hooks.enter_context(layer.register_forward_pre_hook(on_recurrent, with_kwargs=True))
            elif isinstance(layer, Grouped):
                hooks.enter_context(layer.register_forward_pre_hook(on_groups))
            elif _spikes(layer) or isinstance(layer, nn.ReLU | NormReLU):
                hooks.enter_context(layer.register_forward_hook(on_neurons, with_kwargs=True))
        network(images)

    layers, seen = {}, Counter[str]()
    for weights, own in tallies.items():
        seen[kind := _name_kind(weights)] += 1
        layers[f"{kind}{seen[kind]}"] = _average(own, len(images), weights)
    return _average(sum(tallies.values(), Counter()), len(images), network)._replace(layers=layers)


def _average(totals: Counter[str], images: int, module: nn.Module | None) -> Operations:
    arrays = [] if module is None else [*module.parameters(), *module.buffers()]
    return Operations(
        totals["accumulates"] / images,
        totals["multiply_accumulates"] / images,
        totals["neuron_updates"] / images,
        1 - totals["active"] / totals["outputs"] if totals["outputs"] else 0.0,
        sum(array.nbytes for array in arrays),
    )


def _name_kind(layer: nn.Module | None) -> str:
    if layer is None:  # neurons before any weights
        return "input"
    if isinstance(layer, Recurrent):
        return "recurrent"
    return "fc" if isinstance(layer, nn.Linear) else "conv"


def _name_operation(x: Tensor) -> str:
    return "accumulates" if ((x == 0) | (x.abs() == 1)).all() else "multiply_accumulates"


def _meetings(layer: Any, weight: Tensor, x: Tensor) -> int:
    """How often an input that is not zero meets a weight that is not.

    That is the layer's summed output on masks. It is linear, so all images are summed first.
    """
    sample_axes = weight.dim() - 1
    active = (x != 0).reshape(-1, *x.shape[-sample_axes:]).sum(0, keepdim=True, dtype=torch.float32)
    connected = (weight != 0).float()
    if weight.dim() == 2:
        counts = F.linear(active, connected)
    else:
        counts = layer._conv_forward(active, connected, None)
    return round(float(counts.sum(dtype=torch.float64)))


def _spikes(layer: nn.Module) -> bool:
    """Whether it is a layer of spiking neurons: ours, SpikingJelly's or snnTorch's."""
    bases = {kind.__name__ for kind in type(layer).__mro__}
    return isinstance(layer, NormLIF) or not bases.isdisjoint(("BaseNode", "SpikingNeuron"))


def observe_energy(view: View) -> None:
    if find_frozen(view.network) and not view.is_last:  # it would cost far more than a round
        return
    view.metrics |= view.pool.submit(estimate_energy, view.network, view.images).result()


def estimate_energy(model: nn.Module, images: Images) -> dict[str, float]:
    """The operations and the energy per image in µJ, on images spread evenly over the set."""
    # Other libraries' attention multiplies its queries, keys and values in functions.
    if any(isinstance(m, UNCOUNTED) or "Attention" in type(m).__name__ for m in model.modules()):
        return {}
    inputs, _ = images.subsampled(ENERGY_IMAGES).tensors(next(model.eval().parameters()).device)
    try:
        metrics = count_operations(model, inputs).metrics()
    except (RuntimeError, AttributeError) as error:  # a user's subclass of a layer may be anything
        warnings.warn(f"The model's operations cannot be counted: {error}", stacklevel=1)
        return {}
    return metrics | (estimate_as_paper(model, inputs) if isinstance(model, SpikingNet) else {})


def estimate_as_paper(model: SpikingNet, inputs: Tensor) -> dict[str, float]:
    """Spike rates, and the energy as the first paper estimates it."""
    activities = energy.measure(model, inputs)
    metrics = {f"spike_rate/{activity.name}": activity.rate for activity in activities}
    for kind, costs in energy.COSTS.items():
        metrics[f"energy_uj/snn_{kind}"] = sum(a.snn_pj(costs) for a in activities) / 1e6
        metrics[f"energy_uj/cnn_{kind}"] = sum(a.cnn_pj(costs) for a in activities) / 1e6
    for activity in activities:
        metrics[f"snn_energy_uj/{activity.name}"] = activity.snn_pj(energy.COSTS["int"]) / 1e6
        metrics[f"cnn_energy_uj/{activity.name}"] = activity.cnn_pj(energy.COSTS["int"]) / 1e6
    return metrics
