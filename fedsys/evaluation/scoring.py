"""The observers that score a model: by its objective, for each client, as an alarm, or as a user
has defined."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.errors import RunError
from fedsys.evaluation.metrics import score_clients
from fedsys.evaluation.operations import observe_energy
from fedsys.evaluation.view import Observer, View
from fedsys.models.semantic import SemanticNet
from fedsys.parts.context import Part, nullify_infinite
from fedsys.parts.settings import Settings
from fedsys.system.hardware import CPU
from fedsys.tasks import alarms


def list_scorers(
    owners: Sequence[str], threshold: float | None = None, has_alarm: bool = False
) -> list[Observer]:
    """Those of every built-in score, in a run and after it."""
    alarm = partial(observe_alarm, threshold, has_alarm)
    return [observe_scores, partial(observe_owners, owners), alarm, observe_energy, observe_symbols]


def observe_scores(view: View) -> None:
    objective = view.objective
    view.metrics |= objective.judge(view.outputs, torch.tensor(view.images.labels))
    if view.settings.split == "test" and view.validation:
        scores = objective.judge(view.validation_outputs, torch.tensor(view.validation.labels))
        view.metrics |= {f"validation_{n}": scores[n] for n in (objective.headline, "loss")}


def observe_owners(owners: Sequence[str], view: View) -> None:
    """Client N is `owners[N]`. One that has no sample among those scored gets no score."""
    if view.images.owners is None:
        return
    objective, whose = view.objective, view.images.owners.astype(str)
    targets = torch.tensor(view.images.labels)
    tallies = {
        client: objective.add_up(view.outputs[own], targets[own])
        for client, owner in enumerate(owners)
        if (own := torch.from_numpy(whose == owner)).any()
    }
    view.metrics |= score_clients(objective, tallies)


def observe_alarm(threshold: float | None, has_alarm: bool, view: View) -> None:
    """A model that `has_alarm` gets its `threshold` from the validation images."""
    settings = view.settings
    if has_alarm and view.validation:
        scores = alarms.compute_leads(view.validation_outputs)
        threshold = alarms.choose_threshold(scores, view.validation.labels, settings.false_alarms)
        if isinstance(view.network, SemanticNet):
            noiseless = settings.noiseless_threshold(view.network, view.dataset, view.pool)
            view.metrics[alarms.NOISELESS_THRESHOLD] = noiseless
    if threshold is not None:
        scores = alarms.compute_leads(view.outputs)
        view.metrics |= alarms.at_threshold(scores, view.images.labels, threshold)


def observe_symbols(view: View) -> None:
    if isinstance(view.network, SemanticNet):
        view.metrics["symbols"] = view.network.channel_encoder.out_features
        view.metrics["picture_values"] = math.prod(view.images.sample_shape)


def observe_cost(view: View) -> None:
    """XSFL's objective: loss + 1e-3·total delay."""
    if {"loss", "modelled_total_delay"} <= view.metrics.keys():
        delay = view.metrics["modelled_total_delay"]
        view.metrics["modelled_objective"] = view.metrics["loss"] + 1e-3 * delay


class NoMetric(Settings):
    """The built-in metrics alone."""

    name: Literal["none"] = "none"


class Metric(Part):
    """Measures more of the global model, in each round that is evaluated.

    For example:

        >>> class Confidence(Metric):
        ...     def measure(self, logits, labels, network, images):
        ...         return {"confidence": logits.softmax(1).amax(1).mean().item()}
        >>> settings = {"metric.name": Confidence}  # for fedsys.run
    """

    name: str

    @abstractmethod
    def measure(
        self, logits: Tensor, labels: Tensor, network: nn.Module, images: Images
    ) -> Mapping[str, float | Tensor]:
        """Numbers by name. The network has given these N x classes logits for those images."""


@torch.no_grad()
def observe_metric(metric: Metric, view: View) -> None:
    assert view.context, "a user's metric is measured only in a run"
    labels = torch.tensor(view.images.labels)
    with view.context.lend(metric, "metric", device=CPU):
        measured = metric.measure(view.outputs, labels, view.network, view.images)
    if clash := {"round", *view.metrics} & measured.keys():
        raise RunError(f"{metric.name} measures {min(clash)!r}, which is built in. Rename it.")
    view.metrics |= nullify_infinite({name: float(value) for name, value in measured.items()})
