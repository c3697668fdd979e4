"""Reading a round's metrics, and putting them into words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median, pstdev
from typing import Any

import numpy as np

from fedsys.parts.context import BUILT_IN
from fedsys.system.terminal import printable
from fedsys.tasks.base import Objective, Tally, add_tallies
from fedsys.watching.voting import to_probability

RATES = ("accuracy", "precision", "recall", "specificity", "f1")
PERCENTAGES = (*RATES, "mean_average_precision", "exact_match", "iou", "pixel_accuracy")
NEAR_CHANCE = 1.1
"""Any guess has recalls that add up to 1 over the classes."""


def score_clients(objective: Objective, tallies: Mapping[int, Tally]) -> dict[str, float]:
    """The global model's headline on each client's own samples, and the worst of them."""
    name, scores = objective.headline, _list_headlines(objective, tallies)
    each = {f"client_{name}/{client}": score for client, score in scores.items()}
    return each | {f"worst_client_{name}": min(scores.values())} if scores else {}


def score_own_models(objective: Objective, tallies: Mapping[int, Tally]) -> dict[str, Any]:
    """Each client's own model on its own samples: over all of those, and from client to client."""
    if not tallies:
        return {}
    name = f"personal_{objective.headline}"
    pooled = objective.report(add_tallies([tallies[client] for client in sorted(tallies)]))
    metrics = {name: pooled[objective.headline], "personal_loss": pooled["loss"]}
    metrics["personal_samples"] = sum(int(tally["count"]) for tally in tallies.values())
    if scores := _list_headlines(objective, tallies):
        ranked = sorted(scores.values())
        metrics[f"worst_{name}"] = ranked[0]
        metrics[f"worst_tenth_{name}"] = fmean(ranked[: math.ceil(len(ranked) / 10)])
        metrics[f"{name}_std"] = pstdev(ranked)
    return metrics | {f"client_{name}/{client}": score for client, score in scores.items()}


def _list_headlines(objective: Objective, tallies: Mapping[int, Tally]) -> dict[int, float]:
    """A client whose samples leave it undefined has none."""
    scores = {c: objective.report(tally)[objective.headline] for c, tally in tallies.items()}
    return {client: score for client, score in scores.items() if score is not None}


def client_accuracies(metrics: Mapping[str, Any], headline: str = "accuracy") -> list[float]:
    return [value for name, value in metrics.items() if name.startswith(f"client_{headline}/")]


def collect_own(rounds: Sequence[Mapping[str, Any]], headline: str) -> dict[str, Any]:
    """The metrics of a user's parts, but for the headline, each as it was last recorded."""
    name = headline.removeprefix("personal_")
    kinds = ("", "validation_", "worst_client_", "personal_", "worst_personal_")
    ours = {kind + name for kind in (*kinds, "worst_tenth_personal_")} | {f"personal_{name}_std"}
    of_clients = (f"client_{name}/", f"client_personal_{name}/")
    latest = {key: value for row in rounds for key, value in row.items()}
    return {
        key: value
        for key, value in latest.items()
        if not (key in ours or key.startswith(of_clients) or key.partition("/")[0] in BUILT_IN)
    }


def format_score(name: str, value: float | None, digits: int = 2) -> str:
    if value is None:
        return "undefined"
    return (
        f"{value:.{digits}%}" if name.removeprefix("personal_") in PERCENTAGES else f"{value:.4g}"
    )


def describe(
    metrics: dict[str, Any],
    classes: Sequence[str] = (),
    as_paper: bool = False,
    headline: str = "accuracy",
) -> str:
    """The metrics that a person wants to read first; `as_paper`, with the first paper's energy."""
    headline = headline.removeprefix("personal_")
    lines = []
    if "loss" in metrics:
        names = dict.fromkeys((headline, *PERCENTAGES, "root_mean_squared_error"))
        scores = [f"{n} {format_score(n, metrics[n])}" for n in names if n in metrics]
        lines.append(", ".join([*scores, f"loss {metrics['loss']:.4f}"]))
    if (name := f"personal_{headline}") in metrics:
        score = format_score(name, metrics[name])
        lines.append(f"Each client's own model, on its own samples: {headline} {score}.")
        if f"worst_{name}" in metrics:
            worst, tenth, spread = (
                format_score(name, metrics[n])
                for n in (f"worst_{name}", f"worst_tenth_{name}", f"{name}_std")
            )
            lines[-1] += (
                f" The worst has {worst} and the worst tenth {tenth}, with a spread of {spread}."
            )
    if len(classes) == 2 and "confusion" in metrics:
        lines.append(
            f"Precision, recall and alarms are of the second class, {printable(classes[1])}. "
            "Training with data.classes sets the order."
        )
    if "roc_auc" in metrics:
        lines.append(
            f"Area under the ROC curve {metrics['roc_auc']:.4f}, and recall at 1% false alarms "
            f"{metrics['recall_at_1pct_false_alarms']:.2%}."
        )
    if "alarm_threshold" in metrics:
        lines.append(
            f"In use, the second class is the answer at a probability over "
            f"{to_probability(metrics['alarm_threshold']):.2%}, by eval.false_alarms: "
            f"recall {metrics['alarm_recall']:.2%}, precision {metrics['alarm_precision']:.2%}, "
            f"false alarms {metrics['false_alarms']:.2%}."
        )
    if own := client_accuracies(metrics, headline):
        worst, middle, best = (format_score(headline, f(own)) for f in (min, median, max))
        lines.append(
            f"Over {len(own)} clients' own samples: worst {worst}, median {middle}, best {best}."
        )
    if "attack_success" in metrics:
        lines.append(f"The trigger leads {metrics['attack_success']:.2%} of others to its target.")
    if "symbols" in metrics:
        sent = metrics["symbols"]
        whole = metrics["picture_values"]
        lines.append(f"A device sends {sent} symbols for a picture of {whole:,} values.")
    if "full_energy_uj/int" in metrics:
        lines.append(
            f"Estimated energy per sample, in full: {metrics['full_energy_uj/int']:.3g} µJ."
        )
    if as_paper and "energy_uj/snn_int" in metrics:
        snn, cnn = metrics["energy_uj/snn_int"], metrics["energy_uj/cnn_int"]
        lines.append(
            f"By the paper's count, which flatters spikes: {snn:.3g} µJ, and a CNN's {cnn:.3g} µJ."
        )
    return "\n".join(lines)


def describe_guarantee(level: str, epsilon: float, delta: float) -> str:
    return (
        f"It has spent ε = {epsilon:.3g} at δ = {delta:g} for each {level} in training. The test "
        "and validation samples count as public, and other runs on this data add to ε."
    )


def list_doubts(metrics: dict[str, Any], classes: Sequence[str]) -> Iterator[str]:
    """What makes a classifier useless, though its run has ended well."""
    confusion = np.array(metrics.get("confusion", [[0]]))
    answers, actual = np.flatnonzero(confusion.sum(0)), confusion.sum(1)
    if (present := np.count_nonzero(actual)) < 2:
        return
    recall = (confusion.diagonal() / np.maximum(actual, 1)).sum() / present
    advice = "With no attack, that is most often from too few steps: raise rounds, or lower "
    advice += "partition.clients."
    if "epsilon" in metrics:
        advice = "Privacy's noise may drown it: that takes more samples, clients or ε."
    if len(answers) == 1:
        name = printable(classes[answers[0]]) if classes else answers[0]
        yield f"the model takes every sample for the class {name}. {advice}"
    elif confusion.trace() <= actual.max() and recall * present <= NEAR_CHANCE:
        yield f"the model is no better than a guess. {advice}"
    elif metrics.get("alarm_recall", 1) < metrics.get("recall", 0) / 2:
        yield (
            f"the threshold cuts the recall from {metrics['recall']:.0%} to "
            f"{metrics['alarm_recall']:.0%}. Hold out more samples, or raise eval.false_alarms."
        )
