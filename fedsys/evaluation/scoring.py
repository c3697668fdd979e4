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
from fedsys.evaluation.links import Link
from fedsys.evaluation.logits import logits_of, outputs_of, without_channel
from fedsys.evaluation.metrics import classification
from fedsys.evaluation.operations import UNCOUNTED, effective_operations
from fedsys.models.semantic import SemanticNet
from fedsys.parts.settings import Settings, Share
from fedsys.spiking import energy
from fedsys.spiking.network import SpikingNet
from fedsys.tasks import alarms

ENERGY_IMAGES = 64


class Evaluation(Settings):
    every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    split: Literal["test", "validation"] = "test"
    """What `accuracy` and `loss` are measured on. With validation, the test set is not scored."""
    max_samples: PositiveInt | None = None
    """Score only this many images, spread evenly over the set."""
    false_alarms: Share = alarms.FALSE_ALARMS
    """With an alarm class, the share of false alarms on validation data that sets the threshold."""
    links: tuple[Link, ...] = ()
    """The links over which the last model is also scored: `semantic`, `answer` or `webp`."""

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
        threshold: float | None = None,
        has_alarm: bool = False,
    ) -> dict[str, Any]:
        """Every built-in metric of the model. `logits` are its answers, if they are at hand.

        Client N is `owners[N]`, and is scored on the images of that owner. A model that
        `has_alarm` gets its `threshold` from the validation images.
        """
        images = self.images(dataset)
        logits = logits_of(model, images, pool) if logits is None else logits
        metrics = judge(logits, images) | by_owner(images, logits.argmax(1).numpy(), owners)
        validation = dataset.validation.subsampled(self.max_samples)
        held_out = logits
        if self.split == "test" and validation:
            held_out = logits_of(model, validation, pool)
            judged = judge(held_out, validation)
            metrics |= {f"validation_{name}": judged[name] for name in ("accuracy", "loss")}
        if has_alarm and validation:
            scores = alarms.scores_of(held_out)
            threshold = alarms.chosen_threshold(scores, validation.labels, self.false_alarms)
            if isinstance(model, SemanticNet):
                metrics[alarms.NOISELESS_THRESHOLD] = self.noiseless_threshold(model, dataset, pool)
        if threshold is not None:
            metrics |= alarms.at_threshold(alarms.scores_of(logits), images.labels, threshold)
        metrics |= pool.submit(energy_metrics, model, images).result()
        if isinstance(model, SemanticNet):
            sent = model.channel_encoder.out_features
            metrics |= {"symbols": sent, "picture_values": math.prod(images.sample_shape)}
        return metrics

    def noiseless_threshold(
        self, model: nn.Module, dataset: Dataset, pool: Executor
    ) -> float | None:
        validation = dataset.validation.subsampled(self.max_samples)
        scores = alarms.scores_of(outputs_of(model, without_channel(model), validation, pool))
        return alarms.chosen_threshold(scores, validation.labels, self.false_alarms)


def score(model: nn.Module, images: Images, pool: Executor) -> dict[str, Any]:
    return judge(logits_of(model, images, pool), images)


def judge(logits: Tensor, images: Images) -> dict[str, Any]:
    loss = float(F.cross_entropy(logits, torch.tensor(images.labels)))
    metrics = classification(images.labels, logits.argmax(1).numpy(), logits.shape[1])
    if logits.shape[1] == 2:
        metrics |= alarms.ranking(alarms.scores_of(logits), images.labels)
    return {"loss": loss} | metrics


def energy_metrics(model: nn.Module, images: Images) -> dict[str, float]:
    """The operations and the energy per image in µJ, on images spread evenly over the set."""
    if any(isinstance(layer, UNCOUNTED) for layer in model.modules()):
        return {}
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
