"""Scores a model on held-out images."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from fedsys.data import Dataset, Images
from fedsys.errors import InputError
from fedsys.evaluation.clients import by_owner
from fedsys.evaluation.metrics import classification
from fedsys.evaluation.operations import effective_operations
from fedsys.evaluation.triggers import Stamp
from fedsys.models.isolation import isolated
from fedsys.models.semantic import SemanticNet
from fedsys.settings import Settings
from fedsys.spiking import energy
from fedsys.spiking.network import SpikingNet
from fedsys.spiking.neuron import keeps_potentials

BATCH = 32
ENERGY_IMAGES = 64


class Evaluation(Settings):
    every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    split: Literal["test", "validation"] = "test"
    """What `accuracy` and `loss` are measured on. With validation, the test set is not scored."""
    max_samples: PositiveInt | None = None
    """Score only this many images, spread evenly over the set."""

    def images(self, dataset: Dataset) -> Images:
        images = dataset.test if self.split == "test" else dataset.validation
        if not images:
            raise InputError(
                f"The data has no {self.split} images. Add some, or see data.validation."
            )
        return images.subsampled(self.max_samples)

    def __call__(
        self,
        model: nn.Module,
        dataset: Dataset,
        pool: Executor,
        logits: Tensor | None = None,
        owners: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Every built-in metric of the model. `logits` are its answers, if they are at hand.

        Client N is `owners[N]`, and is scored on the images of that owner.
        """
        images = self.images(dataset)
        logits = logits_of(model, images, pool) if logits is None else logits
        metrics = judge(logits, images) | by_owner(images, logits.argmax(1).numpy(), owners)
        if self.split == "test" and dataset.validation:
            held_out = score(model, dataset.validation.subsampled(self.max_samples), pool)
            metrics |= {f"validation_{name}": held_out[name] for name in ("accuracy", "loss")}
        metrics |= pool.submit(energy_metrics, model, images).result()
        if isinstance(model, SemanticNet):
            sent = model.channel_encoder.out_features
            metrics |= {"symbols": sent, "picture_values": math.prod(images.sample_shape)}
        return metrics


def score(model: nn.Module, images: Images, pool: Executor) -> dict[str, Any]:
    return judge(logits_of(model, images, pool), images)


def logits_of(
    model: nn.Module, images: Images, pool: Executor, stamp: Stamp | None = None
) -> Tensor:
    """In fp32 and evaluation mode, as `fedsys.load` gives the model."""
    device = next(model.eval().parameters()).device

    @torch.no_grad()
    def logits_from(start: int) -> Tensor:
        inputs, _ = images[start : start + BATCH].tensors(device)
        with isolated(model, len(inputs), "evaluation", start):
            return model(stamp(inputs) if stamp else inputs).cpu()

    starts = range(0, len(images), BATCH)
    if keeps_potentials(model):  # which threads cannot share
        return torch.cat([pool.submit(logits_from, start).result() for start in starts])
    return torch.cat(list(pool.map(logits_from, starts)))


def judge(logits: Tensor, images: Images) -> dict[str, Any]:
    loss = float(F.cross_entropy(logits, torch.tensor(images.labels)))
    return {"loss": loss} | classification(images.labels, logits.argmax(1).numpy(), logits.shape[1])


def energy_metrics(model: nn.Module, images: Images) -> dict[str, float]:
    """The operations and the energy per image in µJ, on images spread evenly over the set."""
    inputs, _ = images.subsampled(ENERGY_IMAGES).tensors(next(model.eval().parameters()).device)
    try:
        metrics = effective_operations(model, inputs).metrics()
    except (RuntimeError, AttributeError) as error:  # a user's subclass of a layer may be anything
        warnings.warn(f"The model's operations cannot be counted: {error}", stacklevel=1)
        return {}
    return metrics | (paper_energy(model, inputs) if isinstance(model, SpikingNet) else {})


def paper_energy(model: SpikingNet, inputs: Tensor) -> dict[str, float]:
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
