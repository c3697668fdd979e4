"""A study's figures over seeds, and arithmetic on them that keeps seed with seed."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from fedsys.studies.results import Spread
from results import tables

SHARES = ("accuracy", "precision", "recall", "specificity", "f1", "attackers_passed")
SHARES += ("retention_spread", "recall_at_1pct_false_alarms", "alarm_recall", "false_alarms")
SHARES += ("worst_client_accuracy", "attack_success", "semantic", "answer", "webp")
SHARES += ("personal_accuracy", "worst_tenth_personal_accuracy", "personal_accuracy_std")
SHARES += ("iou", "fastest_third", "slowest_third")


@dataclass(frozen=True)
class Sample:
    values: dict[int, float]
    """By seed. Empty until it has been run."""
    variance: float = 0.0
    """That of one value, from the finite test set alone: p(1 - p)/n for an accuracy."""

    def __bool__(self) -> bool:
        return bool(self.values)

    def __sub__(self, other: "Sample") -> "Sample":
        return Sample(self._paired(other, operator.sub), self.variance + other.variance)

    def __truediv__(self, other: "Sample") -> "Sample":
        return Sample(self._paired(other, operator.truediv))

    @property
    def mean(self) -> float:
        return Spread.of(list(self.values.values())).mean

    @property
    def error(self) -> float:
        """The mean's standard error: from the seeds, or from the test set if that is more."""
        deviation = Spread.of(list(self.values.values())).std or 0
        return max(deviation, math.sqrt(self.variance)) / math.sqrt(len(self.values))

    def text(self, form: str = ".1f") -> str:
        if not self:
            return "Not run"
        mean, std = Spread.of(list(self.values.values()))
        return format(mean, form) + ("" if std is None else f" ± {std:{form.lstrip('+')}}")

    def _paired(self, other: "Sample", join: Callable[[float, float], float]) -> dict[int, float]:
        return {
            s: join(value, other.values[s]) for s, value in self.values.items() if s in other.values
        }


class Study:
    """Its runs of one length, as only those compare: the length that most settings have."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings = tables.settings(name)
        by_length: dict[int | None, list[tables.Row]] = {None: []}
        for row in tables.read(name):
            rounds = int(row["rounds"])
            full = self.settings[row["setting"]].rounds
            by_length.setdefault(None if rounds == full else rounds, []).append(row)
        self.shortened, self.rows = max(
            by_length.items(),
            key=lambda item: (len({row["setting"] for row in item[1]}), item[0] or math.inf),
        )

    def __call__(self, setting: str, metric: str = "accuracy") -> Sample:
        """Shares are in %."""
        rows = [row for row in self.runs(setting) if row.get(metric)]
        scale = 100 if metric.split("/")[0] in SHARES else 1
        values = {int(row["seed"]): scale * float(row[metric]) for row in rows}
        if metric != "accuracy" or not rows:
            return Sample(values)
        mean = Sample(values).mean
        return Sample(values, mean * (100 - mean) / int(rows[0]["images"]))

    def time_to(self, setting: str, target: float) -> Sample:
        """The modelled seconds until a score in % is first reached. Empty unless all seeds do."""
        seconds = {}
        for row in self.runs(setting):
            scores = (100 * float(point.split(":")[1]) for point in row["curve"].split())
            times = zip(scores, map(float, row["clock"].split()), strict=True)
            seconds[int(row["seed"])] = next((at for score, at in times if score >= target), 0)
        return Sample(seconds if all(seconds.values()) else {})

    def runs(self, setting: str) -> list[tables.Row]:
        if setting not in self.settings:
            raise KeyError(f"{self.name} has no setting {setting!r}.")
        return [row for row in self.rows if row["setting"] == setting]

    def rounds(self, setting: str | None = None) -> int:
        return self.shortened or self.settings[setting or next(iter(self.settings))].rounds

    @property
    def command(self) -> str:
        if self.name in tables.AUDITS:
            return f"fedsys audit {tables.AUDITS[self.name]}"
        return f"fedsys sweep {self.name}" + (f" rounds={self.shortened}" if self.shortened else "")


def least(*samples: Sample) -> Sample:
    """The one with the lowest mean, once all have been run."""
    return min(samples, key=lambda sample: sample.mean) if all(samples) else Sample({})
