"""Evaluation by the devices, for a server that has no test data: both ends of it."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from flwr.app import Message

from fedsys.errors import Rejected
from fedsys.evaluation.metrics import client_metrics
from fedsys.evaluation.view import View, without_channel
from fedsys.flower.messages import read_metrics
from fedsys.models.semantic import SemanticNet
from fedsys.system.terminal import log
from fedsys.tasks import alarms
from fedsys.tasks.base import Objective, Tally

TEST, VALIDATION, NOISELESS = "test/", "validation/", "noiseless/"
"""What the names of each tally begin with. The last is of validation images, with no channel."""


def tally_held_out(view: View) -> dict[str, list[float]]:
    """All that leaves a device: sums over its held-out images."""
    passes = {}
    if test := view.dataset.test.subsampled(view.settings.max_samples):
        passes[TEST] = view.run(test), test
    if view.validation:
        passes[VALIDATION] = view.validation_outputs, view.validation
        if isinstance(view.network, SemanticNet) and len(view.dataset.classes) == 2:
            noiseless = view.run(view.validation, without_channel(view.network))
            passes[NOISELESS] = noiseless, view.validation
    return {
        prefix + name: sums.ravel().tolist()
        for prefix, (outputs, images) in passes.items()
        for name, sums in view.objective.tally(outputs, torch.tensor(images.labels)).items()
    }


def pool_scores(
    answers: dict[int, Message], objective: Objective, outputs: int, false_alarms: float
) -> dict[str, Any]:
    """The metrics of all their held-out images together. Empty if no device could score any."""

    def read(answer: Message, prefix: str) -> Tally:
        sent = read_metrics(answer).items()
        own = {name.removeprefix(prefix): sums for name, sums in sent if name.startswith(prefix)}
        return objective.read_tally(own, outputs)

    tallies: dict[str, dict[int, Tally]] = {TEST: {}, VALIDATION: {}, NOISELESS: {}}
    for client in sorted(answers):
        try:
            tallies[TEST][client] = read(answers[client], TEST)
        except Rejected as reason:
            log.warning("No score from client %d: %s", client, reason)
        for prefix in (VALIDATION, NOISELESS):
            with suppress(Rejected):  # as a rule, it has none
                tallies[prefix][client] = read(answers[client], prefix)
    test, validation, noiseless = (_add(list(own.values())) for own in tallies.values())
    if not test:
        return {}
    metrics = objective.scores(test) | {"scored_by": len(tallies[TEST])}
    headline = objective.headline
    metrics |= client_metrics({c: objective.scores(t)[headline] for c, t in tallies[TEST].items()})
    if validation:
        scores = objective.scores(validation)
        metrics |= {f"validation_{name}": scores[name] for name in (headline, "loss")}
    if "histogram" in validation:
        threshold = alarms.choose_edge(validation["histogram"], false_alarms)
        metrics |= {} if threshold is None else alarms.at_edge(test["histogram"], threshold)
    if "histogram" in noiseless:
        threshold = alarms.choose_edge(noiseless["histogram"], false_alarms)
        metrics[alarms.NOISELESS_THRESHOLD] = threshold
    return metrics


def _add(tallies: list[Tally]) -> Tally:
    names = tallies[0] if tallies else ()
    return {name: np.sum([tally[name] for tally in tallies], 0) for name in names}
