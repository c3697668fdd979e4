"""Defences against attacks: an audit's findings as text, and the report's grids."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedsys.experiment.config import FlatConfig
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure
from fedsys.studies.results import Group, Run, make_label, tell_apart
from fedsys.system.terminal import format_table, printable

WORST = "Worst case"
RULE = "aggregator.name"
REFERENCE = "reference"
NO_ATTACK = "no attack"
HEAD = ["Attack", "Accuracy %", "Points lost", "Attackers let in %", "Honest shut out %"]


class Cell(NamedTuple):
    percent: float
    text: str


Cells = dict[tuple[str, str], Cell]
"""By defence and attack."""


def draw_attacks(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    groups = [group for group in groups if group.final("accuracy") or group.diverged]
    accuracies: Cells = {}
    successes: Cells = {}
    clean: list[str] = []
    for group, place in zip(groups, _find_places(groups), strict=True):
        if group.final("attack_success"):
            successes[place] = _make_cell(group, "attack_success")
        else:
            accuracies[place] = _make_cell(group, "accuracy")
            clean += [place[1]] * (group.runs[0].setting.get("attack.name") == "none")
    if len(accuracies) > 1 and any(attack not in clean for _, attack in accuracies):
        yield from _draw_untargeted(accuracies, clean)
    if successes and len(groups) > 1:
        caption = "The share of triggered images of other classes that go to the target, in %."
        yield _draw_grid("backdoors", "Backdoors", caption, successes)


def _draw_untargeted(cells: Cells, clean: list[str]) -> Iterator[ReportFigure]:
    hostile = {place: cell for place, cell in cells.items() if place[1] not in clean}
    worst = {
        (defence, WORST): min(cell for (own, _), cell in hostile.items() if own == defence)
        for defence, _ in hostile
    }
    caption = "The last round's accuracy, in %. A model that has diverged counts as 0."
    yield _draw_grid("attacks", "Attacks and defences", caption, cells | worst)

    lost = {
        (defence, attack): Cell(cells[defence, clean[0]].percent - cell.percent, "")
        for (defence, attack), cell in (hostile | worst).items()
        if clean and (defence, clean[0]) in cells
    }
    if lost:
        caption = "Each defence's accuracy with no attack, less that under the attack."
        yield _draw_grid("points-lost", "Points lost", caption, lost)._replace(table=None)


def _draw_grid(name: str, title: str, caption: str, cells: Cells) -> ReportFigure:
    defences, attacks = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    found = [[cells.get((d, a), Cell(np.nan, "-")) for a in attacks] for d in defences]
    values = np.array([[cell.percent for cell in row] for row in found])
    # Attacks go down the page, as there are many more of them than of defences.
    figure = charts.plot_matrix(values.T, defences, attacks, "Defence", "Attack", ".1f")
    rows = ([d, *(cell.text for cell in row)] for d, row in zip(defences, found, strict=True))
    return ReportFigure(name, title, caption, figure, [["Defence", *attacks], *rows])


def _make_cell(group: Group, metric: str) -> Cell:
    score = group.final(metric)
    if group.diverged or score is None:
        return Cell(0, "diverged")
    return Cell(100 * score.mean, score.text(100))


def _find_places(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    """Each group's defence and attack: by an audit's names, or else by what sets them apart."""
    settings = [group.runs[0].setting for group in groups]
    own = [{k: v for k, v in s.items() if k.startswith("attack.")} for s in settings]
    rest = [{k: v for k, v in s.items() if not k.startswith("attack.")} for s in settings]
    labels = zip(groups, _make_labels(rest, RULE), _make_labels(own, "attack.name"), strict=True)
    for group, defence, attack in labels:
        audited = group.choices.keys() == {RULE, "variant"} and attack != "no attack"
        yield defence, printable(group.choices["variant"]) if audited else attack


def _make_labels(settings: list[FlatConfig], fallback: str) -> list[str]:
    named = zip(tell_apart(settings), settings, strict=True)
    return [printable(label or make_label({fallback: s.get(fallback)})) for label, s in named]


def describe_findings(groups: list[Group]) -> str:
    (reference,) = (group for group in groups if RULE not in group.choices)
    by_rule: dict[str, list[Group]] = {}
    for group in groups:
        if group is not reference:
            by_rule.setdefault(printable(group.choices[RULE]), []).append(group)
    return "\n".join(
        f"{paragraph}\n"
        for rule, met in by_rule.items()
        for paragraph in _describe_rule(rule, met, reference)
    )


def _describe_rule(rule: str, groups: list[Group], reference: Group) -> Iterator[str]:
    clean = [group for group in groups if group.choices["variant"] == NO_ATTACK]
    backdoors = [group for group in groups if group.final("attack_success")]
    attacks = sorted((g for g in groups if g not in clean + backdoors), key=_rate_harmlessness)
    if attacks:
        worst, best = (_format_score(group, unit="%") for group in (attacks[0], reference))
        yield (
            f"The worst case for {rule} is {_name(attacks[0])}: {worst}, against {best} for a "
            "clean run with the plain mean and no compression."
        )
    if unscored := [_name(g) for g in attacks if len(g.finished) < g.planned and not g.diverged]:
        yield f"It may be worse, as runs of {', '.join(unscored)} have not finished."
    rows = [HEAD, *(_make_row(group, reference) for group in [*attacks, *clean, reference])]
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    yield format_table(zip(*filled, strict=True), "right")
    if backdoors:
        rows = [[_name(g), _format_score(g), _format_score(g, "attack_success")] for g in backdoors]
        yield format_table([[f"Backdoor, on {rule}", "Accuracy %", "Success %"], *rows], "right")


def _rate_harmlessness(group: Group) -> float:
    score = group.final("accuracy")
    return -1 if group.diverged else score.mean if score else 2


def _make_row(group: Group, reference: Group) -> list[str]:
    score = group.final("accuracy")
    clean = reference.final("accuracy")
    comparable = group is not reference and not group.diverged
    lost = clean.mean - score.mean if score and clean and comparable else None
    shares = lost, *measure_selection(group.finished)
    cells = ("" if share is None else f"{100 * share:.1f}" for share in shares)
    return [_name(group), _format_score(group), *cells]


def measure_selection(runs: list[Run]) -> tuple[float | None, float | None]:
    """Of the attackers' updates, the share that a rule let in; of honest ones, that it shut out."""
    rounds = [row for run in runs for row in run.rounds if "selected" in row]
    hostile = sum(row.get("attackers", 0) for row in rounds)
    let_in = sum(row.get("selected_attackers", 0) for row in rounds)
    honest = sum(row["sampled"] for row in rounds if "sampled" in row) - hostile
    kept = sum(len(row["selected"]) for row in rounds) - let_in
    return let_in / hostile if hostile else None, 1 - kept / honest if honest > 0 else None


def _name(group: Group) -> str:
    return printable(group.choices["variant"])


def _format_score(group: Group, metric: str = "accuracy", unit: str = "") -> str:
    if metric == "accuracy" and group.diverged:
        return "diverged"
    found = group.final(metric)
    return found.text(100, ".1f") + unit if found else "no result"
