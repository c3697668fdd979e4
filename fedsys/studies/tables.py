"""The last round's results, over seeds: as text, CSV and LaTeX, and for TensorBoard's HParams."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.plugins.hparams import summary_v2 as hparams

from fedsys.evaluation.metrics import RATES
from fedsys.runs.board import Board
from fedsys.studies.columns import ATTACKS, COSTS, SCORES, list_columns, list_headlines, list_own
from fedsys.studies.results import (
    PERSONAL,
    TOTALS,
    Group,
    choose_headline,
    find_varying,
    parse_number,
    rank_groups,
    split_by_task,
)
from fedsys.system.files import write_atomically

Table = list[list[str]]
"""The head, and then the rows."""
MAX_COLUMNS = 7
"""So many metrics fit across a printed page."""
BRIEF = ["f1", "loss", "bytes_up", "modelled_total_delay"]
COMPARED = [*BRIEF, "personal_loss", "full_energy_uj/int", "recall_at_1pct_false_alarms"]
ALWAYS_IN_CSV = [*RATES, "loss", "worst_client_accuracy", "attack_success", *COSTS]
ALWAYS_IN_CSV += ["roc_auc", "recall_at_1pct_false_alarms"]
LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*`'"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "µ": r"$\mu$", "²": "$^2$"}
LATEX |= {"κ": r"$\kappa$", "-": "-{}"}


class ReportTable(NamedTuple):
    name: str
    """Its file is called so."""
    title: str
    rows: Table
    best: Collection[int] = ()
    """The rows that stand out, where the head is row 0."""


def tabulate(groups: Sequence[Group], metrics: Sequence[str], ranked: bool = True) -> Table:
    """Of one task. It leaves out the metrics that no group has."""
    columns, shown = list_columns(groups), _keep_found(groups, metrics)
    ranks = rank_groups(groups)
    cells = {"Setting": [group.title for group in groups]}
    if ranked:
        cells["Seeds"] = [_count_seeds(group) for group in groups]
    if ranked and ranks:
        cells["Rank"] = [str(ranks.get(g, "-")) + " (best)" * (ranks.get(g) == 1) for g in groups]
    table = [[title, *own] for title, own in cells.items()]
    for metric in shown:
        column = columns[metric]
        table.append([column.title])
        for group in groups:
            absent = "undefined" if _has(group, metric) else "-"
            score = _has(group, metric) and group.final(metric)
            table[-1].append(column.format(score) if score else absent)
    return [list(row) for row in zip(*table, strict=True)]


def tabulate_briefly(groups: Sequence[Group]) -> Table:
    own = list(list_own(groups))[:MAX_COLUMNS]
    is_personal = choose_headline(groups).startswith(PERSONAL)  # which has five columns already
    others = ["bytes_up"] if is_personal else BRIEF
    return tabulate(groups, [*list_headlines(groups), *ATTACKS, *own, *others])


def list_tables(groups: Sequence[Group]) -> Iterator[ReportTable]:
    """A task's results by topic, in tables that fit a page."""
    first = [*list_headlines(groups), *ATTACKS, "epsilon", "bytes_up", "full_energy_uj/int"]
    best = [row for row, rank in enumerate(map(rank_groups(groups).get, groups), 1) if rank == 1]
    yield ReportTable("results", "Results", tabulate(groups, first), best)
    topics = {"Logged metrics": list_own(groups), "More scores": SCORES, "More costs": COSTS}
    for title, metrics in topics.items():
        left = _keep_found(groups, [metric for metric in metrics if metric not in first])
        for start in range(0, len(left), MAX_COLUMNS):
            rows = tabulate(groups, left[start : start + MAX_COLUMNS], ranked=False)
            yield ReportTable(title.split()[-1], title, rows, best)


def _count_seeds(group: Group) -> str:
    done, diverged = len(group.finished), sum(run.diverged for run in group.runs)
    count = str(done) if done == group.planned else f"{done} of {group.planned}"
    return count + f", {diverged} diverged" * bool(diverged)


def _keep_found(groups: Sequence[Group], metrics: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(metrics) if any(_has(group, name) for group in groups)]


def _has(group: Group, metric: str) -> bool:
    hidden = metric.startswith("energy_uj/") and not group.reproduces_paper
    return not hidden and any(metric in final for final in group.finals)


def format_latex(table: ReportTable) -> str:
    """A `tabular` for the package booktabs. No cell is taken for a command."""
    lines = []
    for number, row in enumerate(table.rows):
        cells = [cell.translate(str.maketrans(LATEX)) for cell in row]
        cells = [rf"\textbf{{{cell}}}" for cell in cells] if number in table.best else cells
        lines.append(" & ".join(cells) + r" \\")
    head, *body = lines
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, "\\bottomrule\n\\end{tabular}\n"]
    )


def write_csv(groups: Sequence[Group], path: Path) -> None:
    keys, tasks = _list_choices(groups), split_by_task(groups)
    found = [name for task in tasks for name in _keep_found(task, list(list_columns(task)))]
    metrics = list(dict.fromkeys([*found, *ALWAYS_IN_CSV]))
    headlines = {
        group: name for task in tasks for name in [choose_headline(task)] for group in task
    }
    ranks = {group: rank for task in tasks for group, rank in rank_groups(task).items()}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    head = ["setting", *keys, "seeds", "rounds"]
    head += [f"{metric}_{of}" for metric in metrics for of in ("mean", "std")]
    writer.writerow(map(_escape_formula, [*head, "headline", "rank", "diverged"]))
    for group in groups:
        names = [group.label, *(group.choices.get(key, "") for key in keys)]
        row: list[Any] = [*map(_escape_formula, names), len(group.finished)]
        row.append(max((final["round"] for final in group.finals), default=""))
        row += [number for metric in metrics for number in group.final(metric) or (None, None)]
        row += [_escape_formula(headlines[group]), ranks.get(group)]
        writer.writerow([*row, sum(run.diverged for run in group.runs)])
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def write_hparams(groups: Sequence[Group], folder: Path) -> None:
    """TensorBoard shows a row for each setting, with every key that varies, and its seeds' mean."""
    settings = [group.runs[0].setting if group.runs else {} for group in groups]
    keys = list(dict.fromkeys([*_list_choices(groups), *find_varying(settings)])) or ["setting"]
    leading = [m for task in split_by_task(groups) for m in list_headlines(task) | list_own(task)]
    compared = _keep_found(groups, [*leading, "attack_success", *COMPARED])
    # It takes a curve's last value, so a total needs a tag of its own.
    tags = {name: f"total_{name}" if name in TOTALS else name for name in compared}
    metrics = [hparams.Metric(tag) for tag in tags.values()]
    columns = hparams.hparams_config_pb([hparams.HParam(key) for key in keys], metrics)
    Board(folder / "tensorboard", name="hparams").add(columns)
    for group, setting in zip(groups, settings, strict=True):
        known = {"setting": group.label} | setting | group.choices
        values = {key: parse_number(str(known[key])) for key in keys if known.get(key) is not None}
        for run in group.finished:
            board = Board(run.folder.path / "tensorboard", name="hparams")
            totals = {tags[name]: run.final.get(name) for name in TOTALS if name in tags}
            board.add_scalars(run.final["round"], totals)
            board.add(hparams.hparams_pb(values, trial_id=group.label))


def _list_choices(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group.choices))


def _escape_formula(text: str) -> str:
    """A spreadsheet would run a cell that starts with =, +, - or @, unless it is a number."""
    runs = re.match(r"\s*[=+@-]|[\t\r]", text) and not re.fullmatch(r"[+-][\d.]+(e-?\d+)?", text)
    return f"'{text}" if runs else text
