"""How soon each setting gets to a target, and what not waiting does to the clients."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure, Series
from fedsys.studies.columns import Column, list_headlines
from fedsys.studies.results import Group, Run, Spread, is_number
from fedsys.studies.tables import ReportTable

MARGIN = 0.01
COSTS = {
    "round": Column("Rounds", 1, ",.0f"),
    "modelled_total_delay": Column("Clock, s", 1, ",.1f"),
    "bytes_up": Column("MB up", 1e-6, ",.2f"),
    "bytes_down": Column("MB down", 1e-6, ",.2f"),
}


def tabulate_target(groups: Sequence[Group], target: float | None) -> Iterator[ReportTable]:
    """By default the target is the first setting's last score, less a point."""
    metric, column = next(iter(list_headlines(groups).items()))
    groups = [group for group in groups if group.final(metric)]
    if not groups or (target is None and not _is_about_costs(groups)):
        return
    if target is None:
        target = (groups[0].final(metric) or Spread(0, None)).mean - MARGIN
    rows = [["Setting", "Seeds that reach it", *(own.name for own in COSTS.values())]]
    for group in groups:
        found = [spent for run in group.finished if (spent := reach(run, metric, target))]
        cells = [group.title, f"{len(found)} of {len(group.finished)}"]
        for name, own in COSTS.items():
            values = [spent[name] for spent in found if name in spent]
            is_whole = len(values) == len(group.finished)  # the others' mean would flatter
            cells.append(own.format(Spread.of(values)) if is_whole else "-")
        rows.append(cells)
    goal = column.format(Spread(target, None)) + column.unit
    yield ReportTable("target", f"Until the {column.noun} first reaches {goal}", rows)


def reach(run: Run, metric: str, target: float) -> dict[str, float] | None:
    """What a run has spent by the first evaluation that meets the target."""
    up, down = (accumulate(row.get(n, 0) for row in run.rounds) for n in ("bytes_up", "bytes_down"))
    for row, sent, received in zip(run.rounds, up, down, strict=True):
        if is_number(row.get(metric)) and row[metric] >= target:
            return row | {"bytes_up": sent, "bytes_down": received}
    return None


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
