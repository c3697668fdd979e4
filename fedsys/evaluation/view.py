"""What an observer sees of the global model, and where it puts what it finds."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from PIL.Image import Image
from pydantic import PositiveInt
from torch import Tensor, nn

from fedsys.data import Dataset, Images
from fedsys.errors import InputError
from fedsys.models.adapter import writes_to_itself
from fedsys.models.features import copy_head, embed, find_frozen
from fedsys.models.isolation import isolate
from fedsys.models.semantic import SemanticNet
from fedsys.parts.context import Context
from fedsys.parts.settings import Settings, Share
from fedsys.tasks import alarms
from fedsys.tasks.base import Objective

Forward = Callable[[Tensor], Tensor]
LinkKind = Literal["semantic", "answer", "webp"]
BATCH = 32


class Evaluation(Settings):
    every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    split: Literal["test", "validation"] = "test"
    """What `accuracy` and `loss` are measured on. With validation, the test set is not scored."""
    max_samples: PositiveInt | None = None
    """Score only this many images, spread evenly over the set."""
    false_alarms: Share | None = alarms.FALSE_ALARMS
    """With an alarm class, the share of false alarms on validation data that sets the threshold.
    With null there is none, and the likelier class is the answer."""
    links: tuple[LinkKind, ...] = ()
    """The links over which the last model is also scored: `semantic`, `answer` or `webp`."""

    def images(self, dataset: Dataset) -> Images:
        images = dataset.test if self.split == "test" else dataset.validation
        if not images:
            raise InputError(
                f"The data has no {self.split} images. Add some, or see data.validation."
            )
        return images.subsampled(self.max_samples)

    def noiseless_threshold(
        self, model: nn.Module, dataset: Dataset, pool: Executor
    ) -> float | None:
        validation = dataset.validation.subsampled(self.max_samples)
        scores = alarms.compute_leads(compute_part(model, validation, pool, without_channel))
        return alarms.choose_threshold(scores, validation.labels, self.false_alarms)


@dataclass
class View:
    """Observers share the network's outputs, which are computed when the first asks for them."""

    network: nn.Module
    dataset: Dataset
    settings: Evaluation
    objective: Objective
    pool: Executor
    context: Context | None = None
    """The server's, if this is in a run."""
    is_last: bool = True
    metrics: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, Image] = field(default_factory=dict)

    @cached_property
    def images(self) -> Images:
        """Those that are scored."""
        return self.settings.images(self.dataset)

    @cached_property
    def outputs(self) -> Tensor:
        return self.run(self.images)

    @cached_property
    def validation(self) -> Images:
        return self.dataset.validation.subsampled(self.settings.max_samples)

    @cached_property
    def validation_outputs(self) -> Tensor:
        return self.outputs if self.settings.split == "validation" else self.run(self.validation)

    def run(self, images: Images, forward: Forward | None = None) -> Tensor:
        """The outputs of the network, or of a function that calls it."""
        return compute_outputs(self.network, images, self.pool, forward)


Observer = Callable[[View], None]
"""It adds to the view's metrics and pictures, and can read those of the observers before it."""


def without_channel(model: nn.Module) -> Forward:
    """The model on one machine, where a semantic one's symbols meet no noise."""
    if isinstance(model, SemanticNet):
        return lambda inputs: model.receive(model.transmit(inputs))
    return model


def compute_part(
    model: nn.Module, images: Images, pool: Executor, choose: Callable[[Any], Forward]
) -> Tensor:
    """The outputs of what `choose` makes of a network, from stored features if there are any."""
    if find_frozen(model):
        model, images = copy_head(model), embed(model, images, pool)
    return compute_outputs(model, images, pool, choose(model))


def compute_outputs(
    model: nn.Module, images: Images, pool: Executor | None, forward: Forward | None = None
) -> Tensor:
    """In evaluation mode: the model's, or those of a `forward` that calls it or a part of it."""
    if pool and not forward and find_frozen(model):
        features = embed(model, images, pool)
        return pool.submit(compute_outputs, copy_head(model), features, None).result()
    device = next(model.eval().parameters()).device

    @torch.no_grad()
    def outputs_from(start: int) -> Tensor:
        inputs, _ = images[start : start + BATCH].tensors(device)
        with isolate(model, len(inputs), "evaluation", start):
            return (forward or model)(inputs).cpu()

    starts = range(0, len(images), BATCH)
    if pool is None:  # the caller is one of a pool's threads
        return torch.cat(list(map(outputs_from, starts)))
    if writes_to_itself(model):
        return torch.cat([pool.submit(outputs_from, start).result() for start in starts])
    return torch.cat(list(pool.map(outputs_from, starts)))
