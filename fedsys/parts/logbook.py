"""The metrics that parts log for themselves, on the server or on a client."""

import math
import re
from collections import defaultdict

from torch import Tensor

NAME = re.compile(r"[A-Za-z][\w/-]{0,63}")
BUILT_IN = frozenset(
    """
    run seed round round_seconds samples train_loss train_seconds measured_seconds device
    bytes_up bytes_down rejected missing late sampled selected attackers selected_attackers
    modelled_delay modelled_total_delay modelled_device_delay modelled_objective kept ternary
    loss accuracy precision recall specificity f1 confusion validation_accuracy validation_loss
    scored_by client_accuracy worst_client_accuracy attack_success links symbols picture_values
    roc_auc recall_at_1pct_false_alarms alarm_threshold noiseless_alarm_threshold alarm_recall
    alarm_precision false_alarms operations energy_uj full_energy_uj snn_energy_uj cnn_energy_uj
    spike_rate
    """.split()  # noqa: SIM905
)
"""Our metrics, up to their first slash. Were a device to log one, it could forge a run's score."""


def find_fault(name: str) -> str | None:
    """Why nothing may be logged under this name, if so."""
    if not NAME.fullmatch(name):
        return f"{name!r:.80} is not a name of up to 64 letters, digits, _, - and /"
    return f"{name!r} is a built-in metric" if name.partition("/")[0] in BUILT_IN else None


class Logbook:
    """What has been logged in one round."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float | Tensor) -> None:
        self._values[name].append(float(value.detach() if isinstance(value, Tensor) else value))

    def means(self) -> dict[str, float]:
        return {name: sum(values) / len(values) for name, values in self._values.items()}


def nullify_infinite(numbers: dict[str, float]) -> dict[str, float | None]:
    """A value that is not finite is recorded as missing, since JSON has no such number."""
    return {name: value if math.isfinite(value) else None for name, value in numbers.items()}
