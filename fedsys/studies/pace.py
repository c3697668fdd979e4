"""How soon each setting gets to a target, and what not waiting does to the clients."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from fedsys.errors import InputError
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure, Series
from fedsys.studies.columns import Column, list_headlines
from fedsys.studies.results import Group, Run, Spread, is_number
from fedsys.studies.tables import ReportTable

MARGIN = 0.01
COSTS = {
    "round": Column("Rounds", 1),
    "modelled_total_delay": Column("Modelled delay, s", 1),
    "bytes_up": Column("MB up", 1e-6),
    "bytes_down": Column("MB down", 1e-6),
}


def tabulate_target(groups: Sequence[Group], target: float | None) -> Iterator[ReportTable]:
    """By default the target is the first setting's last score, less a point."""
    metric, column = next(iter(list_headlines(groups).items()))
    groups = [group for group in groups if group.final(metric)]
    if not groups or (target is None and not _is_about_costs(groups)):
        return
    if target is None:
        target = (groups[0].final(metric) or Spread(0, None)).mean - MARGIN
    elif column.unit and not 0 <= target <= 1:
        raise InputError(f"The target is a share from 0 to 1, so {target:g}% is {target / 100:g}.")
    goal = column.format(Spread(target, None)) + column.unit
    found = [[at for run in g.finished if (at := reach(run, metric, target))] for g in groups]
    counts = [f"{len(own)} of {len(g.finished)}" for g, own in zip(groups, found, strict=True)]
    table = [["Setting", *(g.title for g in groups)], [f"Seeds that reach {goal}", *counts]]
    for name, cost in COSTS.items():
        values = [[spent[name] for spent in own if name in spent] for own in found]
        spreads = [  # the mean of only some seeds would flatter
            Spread.of(own) if len(own) == len(group.finished) else None
            for group, own in zip(groups, values, strict=True)
        ]
        means = [cost.scale * spread.mean for spread in spreads if spread]
        cost = cost._replace(form=f",.{0 if name == 'round' else _count_decimals(means)}f")
        table.append([cost.name, *(cost.format(spread) if spread else "-" for spread in spreads)])
    rows = [list(row) for row in zip(*table, strict=True)]
    yield ReportTable("target", f"Until the {column.noun} first reaches {goal}", rows)


def reach(run: Run, metric: str, target: float) -> dict[str, float] | None:
    """What a run has spent by the first evaluation that meets the target."""
    spent = dict.fromkeys(("bytes_up", "bytes_down"), 0)
    for row in run.rounds:
        spent = {name: total + row.get(name, 0) for name, total in spent.items()}
        if is_number(row.get(metric)) and row[metric] >= target:
            return row | spent
    return None


def _count_decimals(values: list[float]) -> int:
    """As many as give the least of them three digits."""
    return max(0, 2 - math.floor(math.log10(min(filter(None, values), default=100))))


def _is_about_costs(groups: Sequence[Group]) -> bool:
    """Whether there are curves to compare, or one that does not wait."""
    has_curves = any(g.headline in row for g in groups for row in g.finished[0].rounds[:-1])
    return has_curves and (len(groups) > 1 or "staleness" in groups[0].finals[0])


def draw_staleness(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    series = []
    for group in groups:
        rows = [row for run in group.finished[:1] for row in run.rounds if "staleness" in row]
        if len(rows) > 1:
            x, y = ([row[name] for row in rows] for name in ("round", "staleness"))
            series.append(Series(group.title, x, y, [0] * len(y), group.look))
    if series:
        caption = "The mean age of the updates in each step, for the first seed."
        figure = charts.plot_lines(series, "Round", "Staleness, in rounds")
        yield ReportFigure("staleness", "Staleness", caption, figure)


def draw_shares(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    series = []
    for group in groups:
        if group.finished and (shares := add_up_shares(group.finished[0])):
            ranks = list(range(1, len(shares) + 1))
            series.append(Series(group.title, ranks, shares, [0] * len(shares), group.look))
    if series:
        caption = "Each client's weight in all steps together, for the first seed."
        figure = charts.plot_lines(series, "Clients, from the fastest to the slowest", "Share %")
        yield ReportFigure("shares", "Each client's share in the model", caption, figure)


def add_up_shares(run: Run) -> list[float]:
    """In %, from the fastest client to the slowest. Those that never ended a job come last."""
    shares: Counter[str] = Counter()
    delays: dict[str, float] = {}
    for row in run.rounds:
        for key, value in row.items():
            name, _, client = key.partition("/")
            if name == "model_share":
                shares[client] += value
            elif name == "modelled_device_delay":
                delays[client] = value
    if not (total := shares.total()):
        return []
    found = [100 * shares[client] / total for client in sorted(delays, key=delays.__getitem__)]
    return found + [0.0] * (int(run.setting["partition.clients"]) - len(found))
