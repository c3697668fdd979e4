"""The last round's results, over seeds: as text, as CSV, and for TensorBoard's HParams view."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorboard.plugins.hparams import summary_v2 as hparams

from fedsys.runs.board import Board
from fedsys.studies.results import Group, Spread, find_varying, parse_number
from fedsys.system.files import write_atomically

Table = list[list[str]]
"""The head, and then the rows."""


class Column(NamedTuple):
    title: str
    scale: float = 100
    form: str = ".2f"


COLUMNS = {
    "accuracy": Column("Accuracy %"),
    "precision": Column("Precision %"),
    "recall": Column("Recall %"),
    "specificity": Column("Specificity %"),
    "f1": Column("F1 %"),
    "loss": Column("Loss", 1, ".3f"),
    "bytes_up": Column("MB up", 1e-6, ",.2f"),
    "bytes_down": Column("MB down", 1e-6, ",.2f"),
    "rejected": Column("Rejected", 1, ".0f"),
    "modelled_total_delay": Column("Modelled delay, s", 1, ",.1f"),
    "modelled_objective": Column("Objective", 1, ".3f"),
    "energy_uj/snn_int": Column("µJ per image, paper's count", 1),
    "worst_client_accuracy": Column("Worst client %"),
    "attack_success": Column("Backdoor success %"),
    "full_energy_uj/int": Column("µJ per image, in full", 1),
    "roc_auc": Column("ROC area", 1, ".4f"),
    "recall_at_1pct_false_alarms": Column("Recall at 1% false alarms"),
    "measured_seconds": Column("Measured time, s", 1, ",.1f"),
}
BRIEF = ["accuracy", "worst_client_accuracy", "attack_success", "f1", "loss", "bytes_up"]
BRIEF += ["modelled_total_delay"]
COMPARED = [*BRIEF, "full_energy_uj/int", "recall_at_1pct_false_alarms"]


def tabulate(groups: Sequence[Group], metrics: Sequence[str]) -> Table:
    shown = [metric for metric in metrics if any(_find_shown(group, metric) for group in groups)]
    rows = [["Setting", "Seeds", *(COLUMNS[metric].title for metric in shown)]]
    for group in groups:
        done = len(group.finished)
        row = [group.label, str(done) if done == group.planned else f"{done} of {group.planned}"]
        for metric in shown:
            found = _find_shown(group, metric)
            row.append(found.text(*COLUMNS[metric][1:]) if found else "-")
        rows.append(row)
    return rows


def _find_shown(group: Group, metric: str) -> Spread | None:
    hidden = metric.startswith("energy_uj/") and not group.reproduces_paper
    return None if hidden else group.final(metric)


def write_csv(groups: Sequence[Group], path: Path) -> None:
    keys = _list_choices(groups)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    head = ["setting", *keys, "seeds", "rounds"]
    writer.writerow(head + [f"{metric}_{of}" for metric in COLUMNS for of in ("mean", "std")])
    for group in groups:
        names = [group.label, *(group.choices.get(key, "") for key in keys)]
        rounds = max((final["round"] for final in group.finals), default="")
        numbers = [number for metric in COLUMNS for number in group.final(metric) or (None, None)]
        writer.writerow([*map(_escape_formula, names), len(group.finished), rounds, *numbers])
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def write_hparams(groups: Sequence[Group], folder: Path) -> None:
    """TensorBoard shows a row for each setting, with every key that varies, and its seeds' mean."""
    settings = [group.runs[0].setting if group.runs else {} for group in groups]
    keys = list(dict.fromkeys([*_list_choices(groups), *find_varying(settings)])) or ["setting"]
    compared = (name for name in COMPARED if any(group.final(name) for group in groups))
    metrics = [hparams.Metric(name) for name in compared]
    columns = hparams.hparams_config_pb([hparams.HParam(key) for key in keys], metrics)
    Board(folder / "tensorboard", name="hparams").add(columns)
    for group, setting in zip(groups, settings, strict=True):
        known = {"setting": group.label} | setting | group.choices
        values = {key: parse_number(str(known[key])) for key in keys if known.get(key) is not None}
        for run in group.finished:
            row = hparams.hparams_pb(values, trial_id=group.label)
            Board(run.folder.path / "tensorboard", name="hparams").add(row)


def _list_choices(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group.choices))


def _escape_formula(text: str) -> str:
    """A spreadsheet would run a cell that starts with =, +, - or @, unless it is a number."""
    runs = re.match(r"\s*[=+@-]|[\t\r]", text) and not re.fullmatch(r"[+-][\d.]+(e-?\d+)?", text)
    return f"'{text}" if runs else text
