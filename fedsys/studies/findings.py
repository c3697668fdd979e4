"""Defences against attacks: an audit's findings as text, and the report's grids."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedsys.experiment.config import FlatConfig
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure
from fedsys.studies.columns import ATTACKS, Column, list_headlines
from fedsys.studies.results import (
    Group,
    choose_headline,
    make_label,
    measure_selection,
    prefer_choices,
    put_in_words,
    tell_apart,
)
from fedsys.system.terminal import format_table, printable

WORST = "Worst case"
RULE = "aggregator.name"
REFERENCE = "reference"
NO_ATTACK = "no attack"
SUCCESS = "attack_success"


class Cell(NamedTuple):
    value: float
    """As its column shows it. A model that has diverged is infinitely bad."""
    text: str


Cells = dict[tuple[str, str], Cell]
"""By defence and attack."""


def draw_attacks(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    headline = choose_headline(groups)
    column = list_headlines(groups)[headline]
    groups = [group for group in groups if group.final(headline) or group.diverged]
    scores: Cells = {}
    successes: Cells = {}
    clean: list[str] = []
    for group, place in zip(groups, _find_places(groups), strict=True):
        if group.final(SUCCESS):
            successes[place] = _make_cell(group, SUCCESS, ATTACKS[SUCCESS])
        else:
            scores[place] = _make_cell(group, headline, column)
            clean += [place[1]] * (group.runs[0].setting.get("attack.name") == "none")
    if len(scores) > 1 and any(attack not in clean for _, attack in scores):
        yield from _draw_untargeted(scores, clean, column)
    if successes and len(groups) > 1:
        caption = "The share of triggered samples of other classes that go to the target, in %."
        yield _draw_grid("backdoors", "Backdoors", caption, successes, ATTACKS[SUCCESS])


def _draw_untargeted(cells: Cells, clean: list[str], column: Column) -> Iterator[ReportFigure]:
    hostile = {place: cell for place, cell in cells.items() if place[1] not in clean}
    worst = {
        (defence, WORST): min(cell for (own, _), cell in hostile.items() if own == defence)
        for defence, _ in hostile
    }
    caption = f"The last round's {column.noun}{', in %' * bool(column.unit)}. Darker is better."
    yield _draw_grid("attacks", "Attacks and defences", caption, cells | worst, column)

    lost = {
        (defence, attack): Cell(before.value - cell.value, "")
        for (defence, attack), cell in (hostile | worst).items()
        if clean and (before := cells.get((defence, clean[0]))) and math.isfinite(before.value)
    }
    if lost:
        caption = f"Each defence's {column.noun} with no attack, less that under the attack."
        grid = _draw_grid("points-lost", _name_loss(column), caption, lost, column)
        yield grid._replace(table=None)


def _draw_grid(name: str, title: str, caption: str, cells: Cells, column: Column) -> ReportFigure:
    defences, attacks = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    found = [[cells.get((d, a), Cell(np.nan, "-")) for a in attacks] for d in defences]
    # Attacks go down the page, as there are many more of them than of defences.
    values = np.array([[cell.value for cell in row] for row in found]).T
    form, scale = (".1f", "linear") if column.unit else (".3g", "asinh")  # a score may be -1e9
    figure = charts.plot_matrix(values, defences, attacks, "Defence", "Attack", form, scale)
    down = zip(attacks, zip(*found, strict=True), strict=True)
    rows = ([attack, *(cell.text for cell in row)] for attack, row in down)
    return ReportFigure(name, title, caption, figure, [["Attack", *defences], *rows])


def _make_cell(group: Group, metric: str, column: Column) -> Cell:
    score = group.final(metric)
    if group.diverged or score is None:
        return Cell(-math.inf, "diverged")
    return Cell(column.scale * score.mean, column.format(score))


def _name_loss(column: Column) -> str:
    return "Points lost" if column.unit else f"{column.name} lost"


def _find_places(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    """Each group's defence and attack: by a study's names, or else by what sets them apart."""
    settings = [group.runs[0].setting for group in groups]
    own = [{k: v for k, v in s.items() if k.startswith("attack.")} for s in settings]
    rest = [{k: v for k, v in s.items() if not k.startswith("attack.")} for s in settings]
    is_audit = any(group.choices == {"variant": REFERENCE} for group in groups)
    varied = "variant" if is_audit else "attack."
    defences = prefer_choices(groups, _make_labels(rest, RULE), varied)
    for group, defence, attack in zip(
        groups, defences, _make_labels(own, "attack.name"), strict=True
    ):
        audited = group.choices.keys() == {RULE, "variant"} and attack != NO_ATTACK
        yield defence, put_in_words(printable(group.choices["variant"] if audited else attack))


def _make_labels(settings: list[FlatConfig], fallback: str) -> list[str]:
    named = zip(tell_apart(settings), settings, strict=True)
    return [label or make_label({fallback: s.get(fallback)}) for label, s in named]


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
    columns = list_headlines([reference, *groups])
    headline, column = next(iter(columns.items()))

    def rate_harmlessness(group: Group) -> float:
        score = group.final(headline)
        return -math.inf if group.diverged else score.mean if score else math.inf

    clean = [group for group in groups if group.choices["variant"] == NO_ATTACK]
    backdoors = [group for group in groups if group.final(SUCCESS)]
    attacks = sorted((g for g in groups if g not in clean + backdoors), key=rate_harmlessness)
    if attacks:
        worst, best = (_format(g, headline, column, column.unit) for g in (attacks[0], reference))
        yield (
            f"The worst case for {rule} is {_name(attacks[0])}: {worst}, against {best} for a "
            "clean run with the plain mean and no compression."
        )
    unsure = (g for g in attacks if len(g.finished) < g.planned or not g.final(headline))
    if unscored := [_name(group) for group in unsure if not group.diverged]:
        yield f"It may be worse, as runs of {', '.join(unscored)} have no {column.noun}."

    listed = [*attacks, *clean, reference]
    let_in, shut_out = zip(*(measure_selection(group.finished) for group in listed), strict=True)
    table = [
        ["Attack", *map(_name, listed)],
        [column.title, *(_format(group, headline, column) for group in listed)],
        [_name_loss(column), *(_format_loss(g, reference, headline, column) for g in listed)],
        *(
            [other.title, *(_format(g, name, other) if g.final(name) else "" for g in listed)]
            for name, other in list(columns.items())[1:]
        ),
        ["Attackers let in %", *map(_format_share, let_in)],
        ["Honest shut out %", *map(_format_share, shut_out)],
    ]
    yield format_table(zip(*(cells for cells in table if any(cells[1:])), strict=True), "right")
    if backdoors:
        rows = [
            [_name(g), _format(g, headline, column), _format(g, SUCCESS, ATTACKS[SUCCESS])]
            for g in backdoors
        ]
        yield format_table([[f"Backdoor, on {rule}", column.title, "Success %"], *rows], "right")


def _name(group: Group) -> str:
    return printable(group.choices["variant"])


def _format(group: Group, metric: str, column: Column, unit: str = "") -> str:
    if metric != SUCCESS and group.diverged:
        return "diverged"
    if found := group.final(metric):
        return found.text(column.scale, ".1f" if column.unit else column.form) + unit
    return "undefined" if group.finished else "no result"


def _format_loss(group: Group, reference: Group, metric: str, column: Column) -> str:
    score, clean = group.final(metric), reference.final(metric)
    if not (score and clean) or group is reference or group.diverged:
        return ""
    lost = clean.mean - score.mean
    return _format_share(lost) if column.unit else format(lost, column.form)


def _format_share(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"
