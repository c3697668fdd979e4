"""Scores a model on held-out images."""

from concurrent.futures import Executor
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.settings import Settings
from fedsys.spiking import energy
from fedsys.spiking.network import SpikingNet

BATCH = 32
ENERGY_IMAGES = 64


class Evaluation(Settings):
    every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    split: Literal["test", "validation"] = "test"
    """What `accuracy` and `loss` are measured on. With validation, the test set is not scored."""
    max_samples: PositiveInt | None = None
    """Score only this many images, spread evenly over the set."""


def score(model: nn.Module, images: Images, pool: Executor) -> dict[str, Any]:
    """In fp32 and evaluation mode, as `fedsys.load` gives the model."""
    device = next(model.eval().parameters()).device

    @torch.no_grad()
    def logits_from(start: int) -> Tensor:
        return model(images[start : start + BATCH].tensors(device)[0]).cpu()

    logits = torch.cat(list(pool.map(logits_from, range(0, len(images), BATCH))))
    labels = torch.tensor(images.labels)
    return {
        "accuracy": int((logits.argmax(1) == labels).sum()) / len(labels),
        "loss": float(F.cross_entropy(logits, labels)),
    }


def spike_metrics(model: SpikingNet, images: Images) -> dict[str, float]:
    """Spike rates and the energy per image in µJ, on images spread evenly over the set."""
    inputs, _ = images.thinned(ENERGY_IMAGES).tensors(next(model.eval().parameters()).device)
    activities = energy.measure(model, inputs)
    metrics = {f"spike_rate/{activity.name}": activity.rate for activity in activities}
    for kind, costs in energy.COSTS.items():
        metrics[f"energy_uj/snn_{kind}"] = sum(a.snn_pj(costs) for a in activities) / 1e6
        metrics[f"energy_uj/cnn_{kind}"] = sum(a.cnn_pj(costs) for a in activities) / 1e6
    for activity in activities:
        metrics[f"snn_energy_uj/{activity.name}"] = activity.snn_pj(energy.COSTS["int"]) / 1e6
        metrics[f"cnn_energy_uj/{activity.name}"] = activity.cnn_pj(energy.COSTS["int"]) / 1e6
    return metrics
