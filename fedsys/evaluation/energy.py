"""What a model's answer costs: operations, spikes and energy."""

import warnings

from torch import Tensor, nn

from fedsys.data import Images
from fedsys.evaluation.operations import UNCOUNTED, effective_operations
from fedsys.evaluation.view import View
from fedsys.spiking import energy
from fedsys.spiking.network import SpikingNet

ENERGY_IMAGES = 64


def observe_energy(view: View) -> None:
    view.metrics |= view.pool.submit(estimate_energy, view.network, view.images).result()


def estimate_energy(model: nn.Module, images: Images) -> dict[str, float]:
    """The operations and the energy per image in µJ, on images spread evenly over the set."""
    if any(isinstance(layer, UNCOUNTED) for layer in model.modules()):
        return {}
    inputs, _ = images.subsampled(ENERGY_IMAGES).tensors(next(model.eval().parameters()).device)
    try:
        metrics = effective_operations(model, inputs).metrics()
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
