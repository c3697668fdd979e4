"""Scores the global model as a run goes on: on the server's images, or else on the devices'."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from fedsys.data import Dataset
from fedsys.errors import RunError
from fedsys.evaluation.extra import Metric, NoMetric
from fedsys.evaluation.links import link_table
from fedsys.evaluation.logits import logits_of
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.scoring import Evaluation, score
from fedsys.evaluation.triggers import Stamp, trigger_sheet
from fedsys.models import Task
from fedsys.models.semantic import SemanticNet
from fedsys.parts.state import State, bound
from fedsys.tasks.alarms import THRESHOLD
from fedsys.updates.sharing import Sharing


@dataclass
class Evaluator:
    model: nn.Module
    task: Task
    dataset: Dataset
    settings: Evaluation
    extra: Metric | NoMetric
    seed: int
    pool: Executor
    on_devices: Callable[[State], dict[str, Any]]
    """Scores a model for a server that has no test images."""
    sharing: Sharing = field(default_factory=Sharing)
    owners: Sequence[str] = ()
    """The owner that each client is, if the clients are the data's owners."""
    has_alarm: bool = False
    """Whether the second of two classes is known to be an alarm."""

    @property
    def split(self) -> str:
        return self.settings.split if self.dataset.test else "held-out"

    def __call__(
        self, number: int, model: State, metrics: dict[str, Any], tensors: State
    ) -> tuple[dict[str, Any], State]:
        """Round `number`'s metrics with the model's scores, and the server's tensors after it."""
        if not self.dataset.test:
            return metrics | self.on_devices(model), tensors
        self.sharing.load(self.model, model)
        logits = logits_of(self.model, self.settings.images(self.dataset), self.pool)
        metrics = metrics | self.settings(
            self.model, self.dataset, self.pool, logits, self.owners, has_alarm=self.has_alarm
        )
        if isinstance(self.extra, Metric):
            tensors = dict(tensors)
            key = (self.seed, number, "metric")
            with bound(self.extra, "metric", tensors, number, key, logits.device) as extra:
                metrics |= self._measured(extra, logits, taken={"round", *metrics})
        return metrics, tensors

    def heatmaps(self, metrics: dict[str, Any]) -> dict[str, Image]:
        """For the model that was scored last, if it is a semantic one."""
        if not self.dataset.test or not isinstance(self.model, SemanticNet):
            return {}
        classifier = Classifier(self.model.eval(), self.task, self.dataset.classes)
        classifier = classifier._replace(threshold=metrics.get(THRESHOLD))
        return {"esc": classifier.contact_sheet(self.settings.images(self.dataset))}

    def links(self) -> dict[str, Any]:
        """The accuracy over each of `eval.links`, of the model that was scored last."""
        if not self.dataset.test or not self.settings.links:
            return {}
        images = self.settings.images(self.dataset)
        validation = self.dataset.validation.subsampled(self.settings.max_samples)
        return {"links": link_table(self.settings.links, self.model, images, validation, self.pool)}

    def attack_success(self, stamp: Stamp, target: int) -> dict[str, float]:
        """The share of stamped images of other classes that the last model takes for `target`."""
        images = self.settings.images(self.dataset) if self.dataset.test else self.dataset.test
        others = images[images.labels != target]
        if not others:
            return {}
        answers = logits_of(self.model, others, self.pool, stamp).argmax(1)
        return {"attack_success": int((answers == target).sum()) / len(others)}

    def triggered(self, stamp: Stamp) -> dict[str, Image]:
        if not self.dataset.test:
            return {}
        return {"trigger": trigger_sheet(self.settings.images(self.dataset), stamp)}

    def validation_accuracy(self, model: State) -> float:
        self.sharing.load(self.model, model)
        return score(self.model, self.dataset.validation, self.pool)["accuracy"]

    @torch.no_grad()
    def _measured(self, extra: Metric, logits: Tensor, taken: set[str]) -> dict[str, float | None]:
        """A value that is not finite is recorded as missing, since JSON has no such number."""
        images = self.settings.images(self.dataset)
        measured = extra.measure(logits, torch.tensor(images.labels), self.model, images)
        if clash := taken & measured.keys():
            raise RunError(f"{extra.name} measures {min(clash)!r}, which is built in. Rename it.")
        numbers = {name: float(value) for name, value in measured.items()}
        return {name: value if math.isfinite(value) else None for name, value in numbers.items()}
