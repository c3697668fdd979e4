"""What the metrics are called in tables and figures, and which of them a study shows first."""

from collections.abc import Sequence
from typing import NamedTuple

from fedsys.studies.results import PERSONAL, Group, Spread, choose_headline, is_number
from fedsys.system.terminal import printable


class Column(NamedTuple):
    name: str
    scale: float = 100
    form: str = ".2f"

    @property
    def unit(self) -> str:
        return "%" * (self.scale == 100)

    @property
    def title(self) -> str:
        return f"{self.name} {self.unit}".rstrip()

    @property
    def noun(self) -> str:
        """The name inside a sentence."""
        return self.name.lower() if self.name[1:].islower() else self.name

    def format(self, spread: Spread) -> str:
        return spread.text(self.scale, self.form)


Columns = dict[str, Column]
"""By metric."""
SCORES = {
    "accuracy": Column("Accuracy"),
    "mean_average_precision": Column("Mean average precision"),
    "r2": Column("R²", 1, ".4g"),
    "iou": Column("IoU"),
    "precision": Column("Precision"),
    "recall": Column("Recall"),
    "specificity": Column("Specificity"),
    "f1": Column("F1"),
    "exact_match": Column("Exact match"),
    "pixel_accuracy": Column("Pixel accuracy"),
    "root_mean_squared_error": Column("Root mean squared error", 1, ".4g"),
    "mean_absolute_error": Column("Mean absolute error", 1, ".4g"),
    "roc_auc": Column("ROC area", 1, ".4f"),
    "recall_at_1pct_false_alarms": Column("Recall at 1% false alarms,"),
    "personal_loss": Column("Personal loss", 1, ".3f"),
    "loss": Column("Loss", 1, ".3f"),
}
ATTACKS = {
    "attack_success": Column("Backdoor success"),
    "attackers_let_in": Column("Attackers let in", 100, ".1f"),
}
COSTS = {
    "epsilon": Column("ε", 1, ".3g"),
    "bytes_up": Column("MB up", 1e-6, ",.2f"),
    "full_energy_uj/int": Column("µJ per sample, in full", 1, ".4g"),
    "bytes_down": Column("MB down", 1e-6, ",.2f"),
    "rejected": Column("Broken replies", 1, ".0f"),
    "modelled_total_delay": Column("Modelled delay, s", 1, ",.1f"),
    "modelled_objective": Column("Objective", 1, ".3f"),
    "energy_uj/snn_int": Column("µJ per image, paper's count", 1),
    "measured_seconds": Column("Measured time, s", 1, ",.1f"),
}
COLUMNS = SCORES | ATTACKS | COSTS


def list_headlines(groups: Sequence[Group]) -> Columns:
    """The score that ranks these groups of one task, and then its other views."""
    headline = choose_headline(groups)
    name = headline.removeprefix(PERSONAL)
    score, own = SCORES.get(name) or _name_own(name), PERSONAL + name
    titles = {name: score.name, own: f"Personal {score.noun}"}
    if headline == own:
        titles = {own: titles[own], name: f"Global {score.noun}"}
    if headline == own or any(own in final for group in groups for final in group.finals):
        titles |= {f"worst_{own}": "Worst client", f"worst_tenth_{own}": "Worst tenth"}
        titles[f"{own}_std"] = "Spread"
    else:
        titles[f"worst_client_{name}"] = "Worst client"
    return {metric: score._replace(name=title) for metric, title in titles.items()}


def list_own(groups: Sequence[Group]) -> Columns:
    """The numbers that a user's parts have recorded."""
    found = (item for group in groups for run in group.runs for item in run.own.items())
    return {name: _name_own(name) for name, value in found if value is None or is_number(value)}


def list_columns(groups: Sequence[Group]) -> Columns:
    """All that these groups of one task may have, with what matters most first."""
    headlines = list_headlines(groups)
    columns = headlines | ATTACKS | list_own(groups) | COLUMNS
    if choose_headline(groups).startswith(PERSONAL):
        of_global = (item for item in SCORES.items() if not item[0].startswith(PERSONAL))
        columns |= {metric: own._replace(name=f"Global {own.noun}") for metric, own in of_global}
    return columns | headlines


def _name_own(name: str) -> Column:
    return Column(printable(name), 1, ".4g")
