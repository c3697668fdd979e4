"""Evaluation by the devices, for a server that has no test data: both ends of it."""

from statistics import mode
from typing import Any

import torch
from flwr.app import Message

from fedsys.errors import InputError, Rejected
from fedsys.evaluation.metrics import score_clients
from fedsys.evaluation.view import View, compute_part, without_channel
from fedsys.experiment.schema import Experiment
from fedsys.flower.messages import read_metrics
from fedsys.models.semantic import SemanticNet
from fedsys.system.terminal import log
from fedsys.tasks import alarms
from fedsys.tasks.base import Objective, Tally, add_tallies, read_tally, write_tally

TEST, VALIDATION, NOISELESS = "test/", "validation/", "noiseless/"
"""What the names of each tally begin with. The last is of validation images, with no channel."""
OWN = "own/"
"""That of a device's own model."""


def refuse_scoring(experiment: Experiment) -> None:
    if experiment.is_private:
        raise InputError("In a private run a device sends no scores, as they have no noise.")


def tally_held_out(view: View) -> dict[str, Any]:
    """All that leaves a device: sums over its held-out samples."""
    passes = {}
    if test := view.dataset.test.subsampled(view.settings.max_samples):
        passes[TEST] = view.run(test), test
    if view.validation:
        passes[VALIDATION] = view.validation_outputs, view.validation
        if isinstance(view.network, SemanticNet) and len(view.dataset.classes) == 2:
            noiseless = compute_part(view.network, view.validation, view.pool, without_channel)
            passes[NOISELESS] = noiseless, view.validation
    sums: dict[str, Any] = {}
    for prefix, (outputs, samples) in passes.items():
        sums |= write_tally(prefix, view.objective.add_up(outputs, torch.tensor(samples.labels)))
    return sums


def read_tallies(
    prefix: str, answers: dict[int, Message], objective: Objective, outputs: int
) -> dict[int, Tally]:
    """The sound ones, that have the form which most have."""
    tallies = {}
    for client in sorted(answers):
        try:
            tallies[client] = read_tally(prefix, read_metrics(answers[client]), objective, outputs)
        except Rejected as reason:
            if prefix in (TEST, OWN):  # as a rule, it has none of the others
                log.warning("No score from client %d: %s", client, reason)
    forms = {c: str(sorted((n, t.shape) for n, t in own.items())) for c, own in tallies.items()}
    return {c: own for c, own in tallies.items() if forms[c] == mode(forms.values())}


def pool_scores(
    answers: dict[int, Message], objective: Objective, outputs: int, false_alarms: float | None
) -> dict[str, Any]:
    """The metrics of all their held-out samples together. Empty if no device could score any."""
    each = [read_tallies(own, answers, objective, outputs) for own in (TEST, VALIDATION, NOISELESS)]
    test, validation, noiseless = (add_tallies(list(own.values())) for own in each)
    if not test:
        return {}
    metrics = objective.report(test) | {"scored_by": len(each[0])}
    metrics |= score_clients(objective, each[0])
    if validation:
        scores = objective.report(validation)
        metrics |= {f"validation_{name}": scores[name] for name in (objective.headline, "loss")}
    if objective.targets == "classes" and "histogram" in validation:
        threshold = alarms.choose_edge(validation["histogram"].numpy(), false_alarms)
        if threshold is not None:
            metrics |= alarms.at_edge(test["histogram"].numpy(), threshold)
    if objective.targets == "classes" and "histogram" in noiseless:
        threshold = alarms.choose_edge(noiseless["histogram"].numpy(), false_alarms)
        metrics[alarms.NOISELESS_THRESHOLD] = threshold
    return metrics
