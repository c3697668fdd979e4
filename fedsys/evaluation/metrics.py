"""Reading a round's metrics, and putting them into words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedsys.system.terminal import printable

RATES = ("accuracy", "precision", "recall", "specificity", "f1")
PREFIX = "client_accuracy/"
WORST = "worst_client_accuracy"


def client_metrics(accuracies: Mapping[int, float]) -> dict[str, float]:
    metrics = {f"{PREFIX}{client}": accuracy for client, accuracy in accuracies.items()}
    return metrics | {WORST: min(accuracies.values())} if accuracies else {}


def client_accuracies(metrics: Mapping[str, float]) -> list[float]:
    return [value for name, value in metrics.items() if name.startswith(PREFIX)]


def describe(metrics: dict[str, Any], classes: Sequence[str] = (), as_paper: bool = False) -> str:
    """The metrics that a person wants to read first; `as_paper`, with the first paper's energy."""
    lines = [", ".join([*(f"{n} {metrics[n]:.2%}" for n in RATES), f"loss {metrics['loss']:.4f}"])]
    if len(classes) == 2:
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
            f"With the alarm at a lead of {metrics['alarm_threshold']:.2f} for the second class: "
            f"recall {metrics['alarm_recall']:.2%}, precision {metrics['alarm_precision']:.2%}, "
            f"false alarms {metrics['false_alarms']:.2%}."
        )
    if accuracies := client_accuracies(metrics):
        lines.append(
            f"Over {len(accuracies)} clients' own samples: worst {min(accuracies):.2%}, "
            f"median {np.median(accuracies):.2%}, best {max(accuracies):.2%}."
        )
    if "attack_success" in metrics:
        lines.append(f"The trigger leads {metrics['attack_success']:.2%} of others to its target.")
    if "symbols" in metrics:
        sent = metrics["symbols"]
        whole = metrics["picture_values"]
        lines.append(f"A device sends {sent} symbols for a picture of {whole:,} values.")
    if "full_energy_uj/int" in metrics:
        lines.append(
            f"Estimated energy per image, in full: {metrics['full_energy_uj/int']:.3g} µJ."
        )
    if as_paper and "energy_uj/snn_int" in metrics:
        snn, cnn = metrics["energy_uj/snn_int"], metrics["energy_uj/cnn_int"]
        lines.append(
            f"By the paper's count, which flatters spikes: {snn:.3g} µJ, and a CNN's {cnn:.3g} µJ."
        )
    return "\n".join(lines)


def lone_answer(metrics: dict[str, Any]) -> int | None:
    """The class that the model gave to every image, if the images are of several classes."""
    confusion = np.array(metrics.get("confusion", [[0]]))
    answers = np.flatnonzero(confusion.sum(0))
    return int(answers[0]) if len(answers) == 1 < np.count_nonzero(confusion.sum(1)) else None
