"""The report's figures of defences against attacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedsys.experiment.config import FlatConfig
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure
from fedsys.studies.findings import RULE
from fedsys.studies.results import Group, make_label, tell_apart
from fedsys.system.terminal import printable

WORST = "Worst case"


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
