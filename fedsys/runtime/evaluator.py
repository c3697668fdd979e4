"""Scores the global model as a run goes on: on the server's images, or else on the devices'."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord
from PIL.Image import Image
from torch import nn

from fedsys.config.experiment import Experiment
from fedsys.config.task import task_of
from fedsys.data import Dataset
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.scoring import score
from fedsys.models.semantic import SemanticNet
from fedsys.runtime.nodes.device_scores import score_on_devices
from fedsys.runtime.nodes.fleet import Fleet
from fedsys.runtime.records import to_record
from fedsys.updates import State
from strategies.settings import Validate


@dataclass
class Evaluator:
    model: nn.Module
    experiment: Experiment
    dataset: Dataset
    fleet: Fleet
    pool: Executor

    @property
    def split(self) -> str:
        return self.experiment.eval.split if self.dataset.test else "held-out"

    def metrics(self, state: State, config: ConfigRecord) -> dict[str, Any]:
        if not self.dataset.test:
            return score_on_devices(self.fleet, to_record(state), config, len(self.dataset.classes))
        self.model.load_state_dict(state)
        return self.experiment.eval(self.model, self.dataset, self.pool)

    def heatmaps(self) -> Image | None:
        """For the model that was scored last, if it is a semantic one."""
        if not self.dataset.test or not isinstance(self.model, SemanticNet):
            return None
        classifier = Classifier(self.model.eval(), task_of(self.dataset), self.dataset.classes)
        return classifier.contact_sheet(self.experiment.eval.images(self.dataset))

    def validator(self) -> Validate | None:
        """For a strategy that chooses by the accuracy on the validation images."""

        def validate(state: State) -> float:
            self.model.load_state_dict(state)
            return score(self.model, self.dataset.validation, self.pool)["accuracy"]

        return validate if self.dataset.validation else None
