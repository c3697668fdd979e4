"""What a report can show. Each function yields nothing if the runs lack what it needs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from fedsys.evaluation.metrics import RATES, client_accuracies
from fedsys.spiking.energy import COSTS
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure, Series
from fedsys.studies.columns import COLUMNS, Column, list_columns, list_headlines, list_own
from fedsys.studies.details import draw_details
from fedsys.studies.findings import draw_attacks
from fedsys.studies.links import draw_links
from fedsys.studies.pace import draw_shares, draw_staleness
from fedsys.studies.results import (
    PERSONAL,
    TOTALS,
    Group,
    Run,
    find_varying,
    is_number,
    name_key,
    parse_number,
    prefer_choices,
    tell_apart,
)

MAX_OWN_CURVES = 12
FULL_COUNT = "The last round's, by the full count of operations at integer costs."
Groups = Sequence[Group]


def draw_curves(groups: Groups) -> Iterator[ReportFigure]:
    """The headline, with the global model's beside a personal one; the loss; a user's metrics."""
    seeded = any(len(group.runs) > 1 for group in groups)
    band = "The mean over seeds, with a band of one standard deviation." if seeded else "One seed."
    columns, (headline, score) = list_columns(groups), _get_headline(groups)
    loss = "personal_loss" if headline.startswith(PERSONAL) else "loss"
    by_round = [headline, headline.removeprefix(PERSONAL), loss]
    by_round += list(list_own(groups))[:MAX_OWN_CURVES]
    for name, title, x, metric in [
        *((metric, columns[metric].name, "round", metric) for metric in dict.fromkeys(by_round)),
        ("bytes", f"{score.name} against bytes", "bytes_up", headline),
        ("epsilon", f"{score.name} against the privacy spent", "epsilon", headline),
        ("delay", f"{score.name} against modelled delay", "modelled_total_delay", headline),
        ("time", f"{score.name} against measured time", "measured_seconds", headline),
    ]:
        column = columns[metric]
        series = [curve for g in groups if (curve := _average_curve(g, x, metric, column.scale)).x]
        along = {"round": "Round", "bytes_up": "Bytes uploaded"}.get(x) or COLUMNS[x].title
        wide = "x" if x == "bytes_up" else "y" if metric == loss else ""
        if any(len(one.x) > 1 for one in series):
            caption = band + _note_lone(series, groups)
            yield from _draw_lines(name, title, caption, series, along, column.title, wide)


def draw_by_setting(groups: Groups) -> Iterator[ReportFigure]:
    """The final score against each number that a study varies."""
    headline, column = _get_headline(groups)
    scores = {group: score for group in groups if (score := group.final(headline))}
    settings = {group: group.finished[0].setting for group in scores}
    for key in find_varying(list(settings.values())):
        having = [g for g in scores if is_number(parse_number(str(settings[g].get(key))))]
        others = tell_apart([{k: v for k, v in settings[g].items() if k != key} for g in having])
        labels = dict(zip(having, prefer_choices(having, others, key), strict=True))
        looks = {label: group.look for group, label in reversed(labels.items())}
        joined = charts.join_points(
            (label, float(settings[g][key]), *(column.scale * (n or 0) for n in scores[g]))  # type: ignore[misc]
            for g, label in labels.items()
        )
        series = [one._replace(look=looks[one.label]) for one in joined]
        if any(len(set(one.x)) > 1 for one in series):
            name, title = f"{headline}-by-{key}", f"{column.name} against {name_key(key)}"
            along = name_key(key)
            yield from _draw_lines(name, title, "The last round's.", series, along, column.title)


def draw_clients(groups: Groups) -> Iterator[ReportFigure]:
    """The distribution of the clients' scores on their own samples."""
    for metric, column in list(list_headlines(groups).items())[:2]:
        series = []
        for group in groups:
            ranked = [sorted(own) for f in group.finals if (own := client_accuracies(f, metric))]
            if ranked:
                # With another seed, more or fewer clients may have a score.
                ranks = np.arange(max(map(len, ranked))) + 1
                along = np.linspace(0, 1, len(ranks))
                alike = [np.quantile(own, along, method="nearest") for own in ranked]
                scores = column.scale * np.array(alike)
                spread = scores.std(0, ddof=int(len(scores) > 1))
                series.append(
                    Series(group.title, ranks.tolist(), scores.mean(0), spread, group.look)
                )
        is_own = metric.startswith(PERSONAL)
        caption = "The model that each client ends with" if is_own else "The last global model"
        caption += ", on the client's own samples, ranked for each seed."
        caption += _note_lone(series, groups)
        name, title = "personal-" * is_own + "clients", f"{column.name} by client"
        x = "Clients, from the worst to the best"
        yield from _draw_lines(name, title, caption, series, x, column.title)


def draw_retention(groups: Groups) -> Iterator[ReportFigure]:
    series = {
        group.title: {name: 100 * share for name, share in kept.items()}
        for group in groups
        if (kept := group.averaged("kept", lambda run: run.rounds))
    }
    caption = "The share of each array's coordinates that clients sent, over all rounds."
    yield from _draw_bars(
        "retention", "Top-κ retention", caption, groups, series, "Array", "Kept %"
    )


def draw_energy(groups: Groups) -> Iterator[ReportFigure]:
    """The full count, of spiking networks and of any conventional ones beside them."""
    multiplying, accumulating = COSTS["int"]
    prices = {
        "accumulates": accumulating,
        "multiply_accumulates": multiplying,
        "neuron_updates": multiplying,
    }
    counts = {group.title: group.averaged("operations", _get_last_round) for group in groups}
    if any(own.get("neuron_updates") for own in counts.values()):
        series = {
            label: {n.replace("_", " "): own[n] * price / 1e6 for n, price in prices.items()}
            for label, own in counts.items()
            if own
        }
        title = "Energy by operation"
        yield from _draw_bars("energy", title, FULL_COUNT, groups, series, "", "µJ per sample")
        series = {g.title: g.averaged("layer_energy_uj", _get_last_round) for g in groups}
        name, title = "energy-by-layer", "Energy by layer"
        caption = f"{FULL_COUNT} A layer includes its neurons."
        yield from _draw_bars(name, title, caption, groups, series, "", "µJ per sample")


def draw_papers_energy(groups: Groups) -> Iterator[ReportFigure]:
    series: dict[str, dict[str, float]] = {}
    for group in groups:
        if group.reproduces_paper and (spiking := group.averaged("snn_energy_uj", _get_last_round)):
            twin = group.averaged("cnn_energy_uj", _get_last_round)
            series |= {} if twin in series.values() else {f"{group.title}, as a CNN": twin}
            series[group.title] = spiking
    caption = "By the paper's count, at integer costs. It leaves out the neurons, and so is low."
    if series:
        looks = {label: len(groups) + place for place, label in enumerate(series)}
        looks |= {group.title: group.look for group in groups}
        caption += _note_limit(series, len(charts.COLOURS))
        figure = charts.plot_bars(series, "", "µJ per image", looks, log_y=True)
        yield ReportFigure("papers-energy", "The paper's estimate of the energy", caption, figure)


def draw_score_by_energy(groups: Groups) -> Iterator[ReportFigure]:
    headline, column = _get_headline(groups)
    series = [
        Series(g.title, [cost.mean], [column.scale * s.mean], [column.scale * (s.std or 0)], g.look)
        for g in groups
        if (cost := g.final("full_energy_uj/int")) and (s := g.final(headline))
    ]
    costs = [one.x[0] for one in series]
    if costs and max(costs) > 1.1 * min(costs):
        name, title = f"{headline}-by-energy", f"{column.name} against energy"
        along = "Estimated µJ per sample"
        yield from _draw_lines(name, title, FULL_COUNT, series, along, column.title, "x")


def draw_semantic(groups: Groups) -> Iterator[ReportFigure]:
    """XSFL's figures, for a semantic model or under ACT."""
    groups = [
        g
        for g in groups
        if g.final("symbols") or any(r.config.get("act.enabled") == "true" for r in g.finished)
    ]
    rates = {
        g.title: {COLUMNS[n].name: 100 * s.mean for n in RATES if (s := g.final(n))} for g in groups
    }
    yield from _draw_bars(
        "metrics", "The five metrics", "The last round's.", groups, rates, "", "%"
    )
    delays = {}
    for group in groups:
        by_device = group.averaged("modelled_device_delay", lambda run: run.rounds)
        delays[group.title] = {device: by_device[device] for device in sorted(by_device, key=int)}
    caption = "Modelled, not measured: the mean over the rounds in which the device took part."
    title = "Delay by device"
    yield from _draw_bars("devices", title, caption, groups, delays, "Device", "Seconds a round")


FIGURES = [draw_attacks, draw_curves, draw_clients, draw_by_setting, draw_retention, draw_energy]
FIGURES += [draw_papers_energy, draw_score_by_energy, draw_staleness, draw_shares, draw_links]
FIGURES += [draw_semantic, draw_details]
"""Each is given the groups of one task."""


def _get_headline(groups: Groups) -> tuple[str, Column]:
    return next(iter(list_headlines(groups).items()))


def _average_curve(group: Group, x: str, metric: str, scale: float) -> Series:
    """Through the rounds that all seeds have scored. Unfinished runs count if none has finished."""
    seeds = []
    for run in group.finished or group.runs:
        if any(x not in row for row in run.rounds):  # not every stored run has it
            continue
        along = [row[x] for row in run.rounds]
        pairs = zip(run.rounds, accumulate(along) if x in TOTALS else along, strict=True)
        seeds += [
            {row["round"]: (at, row[metric]) for row, at in pairs if is_number(row.get(metric))}
        ]
    seeds = [seed for seed in seeds if seed]
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    if not shared:
        return Series(group.title, [], [], [])
    xs, ys = np.array([[seed[number] for number in shared] for seed in seeds]).transpose(2, 0, 1)
    ys = ys * scale
    spread = ys.std(0, ddof=int(len(seeds) > 1))
    return Series(
        group.title, xs.mean(0).tolist(), ys.mean(0).tolist(), spread.tolist(), group.look
    )


def _draw_lines(
    name: str, title: str, caption: str, series: list[Series], x: str, y: str, wide: str = ""
) -> Iterator[ReportFigure]:
    if series:
        caption += _note_limit(series, charts.MAX_SERIES)
        yield ReportFigure(name, title, caption, charts.plot_lines(series, x, y, wide))


def _draw_bars(
    name: str, title: str, caption: str, groups: Groups, series: dict[str, Any], x: str, y: str
) -> Iterator[ReportFigure]:
    if series := {label: values for label, values in series.items() if values}:
        caption += _note_limit(series, len(charts.COLOURS))
        caption += f" Only {next(iter(series))} has it." * (len(series) == 1 < len(groups))
        looks = {group.title: group.look for group in groups}
        yield ReportFigure(name, title, caption, charts.plot_bars(series, x, y, looks))


def _note_lone(series: list[Series], groups: Groups) -> str:
    """One series has no legend."""
    return f" Only {series[0].label} has it." if len(series) == 1 < len(groups) else ""


def _note_limit(series: Any, limit: int) -> str:
    return f" Only the first {limit} of {len(series)} are drawn." if len(series) > limit else ""


def _get_last_round(run: Run) -> list[dict[str, Any]]:
    return run.rounds[-1:]
