"""What a report can show. Each function yields nothing if the runs lack what it needs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image

from fedsys.evaluation.metrics import RATES, client_accuracies
from fedsys.spiking.energy import COSTS
from fedsys.studies import charts
from fedsys.studies.attack_grid import attack_grid
from fedsys.studies.charts import ReportFigure
from fedsys.studies.labels import differing, told_apart
from fedsys.studies.links import links
from fedsys.studies.results import TOTALS, Group, Run
from fedsys.studies.tables import COLUMNS
from fedsys.system.terminal import printable

MAX_DETAILS = 6
"""Settings that get figures of their own."""
Groups = Sequence[Group]


def curves(groups: Groups) -> Iterator[ReportFigure]:
    seeded = any(len(group.runs) > 1 for group in groups)
    band = "The mean over seeds, with a band of one standard deviation." if seeded else "One seed."
    for name, title, x, metric in [
        ("accuracy", "Accuracy", "round", "accuracy"),
        ("loss", "Loss", "round", "loss"),
        ("bytes", "Accuracy against bytes", "bytes_up", "accuracy"),
        ("delay", "Accuracy against modelled delay", "modelled_total_delay", "accuracy"),
        ("time", "Accuracy against measured time", "measured_seconds", "accuracy"),
    ]:
        if series := [curve for group in groups if (curve := _curve(group, x, metric)).x]:
            along = {"round": "Round", "bytes_up": "Bytes uploaded"}.get(x) or COLUMNS[x].title
            wide = "x" if x == "bytes_up" else "y" if metric == "loss" else ""
            figure = charts.lines(series, along, COLUMNS[metric].title, wide)
            yield ReportFigure(name, title, band + _first(series, charts.MAX_SERIES), figure)


def by_setting(groups: Groups) -> Iterator[ReportFigure]:
    """The final accuracy against each number that a study varies."""
    scored = [(g.finished[0].setting, score) for g in groups if (score := g.final("accuracy"))]
    for key in differing([setting for setting, _ in scored]):
        having = [(s, score) for s, score in scored if _is_number(s.get(key))]
        others = told_apart([{k: v for k, v in s.items() if k != key} for s, _ in having])
        points: dict[str, list[tuple[float, float, float]]] = {}
        for label, (s, score) in zip(others, having, strict=True):
            point = float(s[key]), 100 * score.mean, 100 * (score.std or 0)
            points.setdefault(printable(label), []).append(point)
        series = [charts.Series(n, *zip(*sorted(p), strict=True)) for n, p in points.items()]
        if key.replace(".", "_").isidentifier() and any(len(set(one.x)) > 1 for one in series):
            caption = "The last round's." + _first(series, charts.MAX_SERIES)
            figure = charts.lines(series, key, COLUMNS["accuracy"].title)
            yield ReportFigure(f"accuracy-by-{key}", f"Accuracy against {key}", caption, figure)


def clients(groups: Groups) -> Iterator[ReportFigure]:
    """The spread of the clients' accuracies on their own test data."""
    series = []
    for group in groups:
        ranked = [sorted(found) for final in group.finals if (found := client_accuracies(final))]
        if alike := [accuracies for accuracies in ranked if len(accuracies) == len(ranked[0])]:
            percent = 100 * np.array(alike)
            ranks = list(range(1, percent.shape[1] + 1))
            spread = percent.std(0, ddof=int(len(percent) > 1))
            series.append(charts.Series(group.label, ranks, percent.mean(0), spread))
    if series:
        caption = "The last round's model on each client's own samples, ranked for each seed."
        figure = charts.lines(series, "Clients, from the worst to the best", "Accuracy %")
        caption += _first(series, charts.MAX_SERIES)
        yield ReportFigure("clients", "Accuracy by client", caption, figure)


def retention(groups: Groups) -> Iterator[ReportFigure]:
    series = {
        group.label: {name: 100 * share for name, share in kept.items()}
        for group in groups
        if (kept := group.averaged("kept", lambda run: run.rounds))
    }
    caption = "The share of each array's coordinates that clients sent, over all rounds."
    yield from _bars("retention", "Top-κ retention", caption, series, "Array", "Kept %")


def energy(groups: Groups) -> Iterator[ReportFigure]:
    """The full count, of spiking networks and of any conventional ones beside them."""
    multiplying, accumulating = COSTS["int"]
    prices = {
        "accumulates": accumulating,
        "multiply_accumulates": multiplying,
        "neuron_updates": multiplying,
    }
    counts = {group.label: group.averaged("operations", _last) for group in groups}
    if any(own.get("neuron_updates") for own in counts.values()):
        series = {
            label: {n.replace("_", " "): own[n] * price / 1e6 for n, price in prices.items()}
            for label, own in counts.items()
            if own
        }
        caption = "The last round's, by the full count of operations at integer costs."
        yield from _bars("energy", "Energy by operation", caption, series, "", "µJ per image")


def papers_energy(groups: Groups) -> Iterator[ReportFigure]:
    series: dict[str, dict[str, float]] = {}
    for group in groups:
        if group.reproduces_paper and (spiking := group.averaged("snn_energy_uj", _last)):
            twin = group.averaged("cnn_energy_uj", _last)
            series |= {} if twin in series.values() else {f"{group.label}, as a CNN": twin}
            series[group.label] = spiking
    caption = "By the paper's count, at integer costs. It leaves out the neurons, and so is low."
    title = "Energy by layer"
    yield from _bars("energy-by-layer", title, caption, series, "", "µJ per image", log_y=True)


def accuracy_by_energy(groups: Groups) -> Iterator[ReportFigure]:
    series = [
        charts.Series(group.label, [cost.mean], [100 * score.mean], [100 * (score.std or 0)])
        for group in groups
        if (cost := group.final("full_energy_uj/int")) and (score := group.final("accuracy"))
    ]
    costs = [one.x[0] for one in series]
    if costs and max(costs) > 1.1 * min(costs):
        figure = charts.lines(series, "Estimated µJ per image", COLUMNS["accuracy"].title, "x")
        caption = "The last round's, by the full count of operations at integer costs."
        caption += _first(series, charts.MAX_SERIES)
        yield ReportFigure("accuracy-by-energy", "Accuracy against energy", caption, figure)


def semantic(groups: Groups) -> Iterator[ReportFigure]:
    """XSFL's figures, for a semantic model or under ACT."""
    groups = [
        g
        for g in groups
        if g.final("symbols") or any(r.config.get("act.enabled") == "true" for r in g.finished)
    ]
    rates = {
        g.label: {COLUMNS[n].title[:-2]: 100 * s.mean for n in RATES if (s := g.final(n))}
        for g in groups
    }
    yield from _bars("metrics", "The five metrics", "The last round's.", rates, "", "%")
    delays = {}
    for group in groups:
        by_device = group.averaged("modelled_device_delay", lambda run: run.rounds)
        delays[group.label] = {device: by_device[device] for device in sorted(by_device, key=int)}
    caption = "Modelled, not measured: the mean over the rounds in which the device took part."
    yield from _bars("devices", "Delay by device", caption, delays, "Device", "Seconds a round")


def details(groups: Groups) -> Iterator[ReportFigure]:
    """For the first seed of the first few settings."""
    drawn = []
    for number, group in enumerate([g for g in groups if g.finished][:MAX_DETAILS], 1):
        run = group.finished[0]
        summary = run.summary or {}
        which = f"{group.label}, seed {run.config.get('seed')}."
        classes = [printable(name) for name in summary["classes"]]
        if run.folder.heatmaps.exists():
            with Image.open(run.folder.heatmaps, formats=["PNG"]) as sheet:
                figure = charts.picture(np.asarray(sheet))
            yield ReportFigure(f"esc-{number}", "ESC maps", which, figure)
        if confusion := summary["metrics"].get("confusion"):
            figure = charts.matrix(np.array(confusion), classes, classes, "Predicted", "True", "d")
            yield ReportFigure(f"confusion-{number}", "Confusion matrix", which, figure)
        if (counts := summary.get("class_counts")) and counts not in drawn:
            drawn.append(counts)
            numbers = [str(client) for client in range(len(counts))]
            figure = charts.matrix(np.array(counts), classes, numbers, "Class", "Client", "d")
            yield ReportFigure(f"classes-{number}", "Classes by client", which, figure)


FIGURES: tuple[Callable[[Groups], Iterator[ReportFigure]], ...]
FIGURES = (attack_grid, curves, clients, by_setting, retention, energy)
FIGURES += (papers_energy, accuracy_by_energy, links, semantic, details)


def _curve(group: Group, x: str, metric: str) -> charts.Series:
    """Through the rounds that all seeds have scored. Unfinished runs count if none has finished."""
    seeds = []
    for run in group.finished or group.runs:
        if any(x not in row for row in run.rounds):  # an earlier release did not record it
            continue
        along = [row[x] for row in run.rounds]
        pairs = zip(run.rounds, accumulate(along) if x in TOTALS else along, strict=True)
        seeds += [{row["round"]: (at, row[metric]) for row, at in pairs if metric in row}]
    seeds = [seed for seed in seeds if seed]
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    if not shared:
        return charts.Series(group.label, [], [], [])
    xs, ys = np.array([[seed[number] for number in shared] for seed in seeds]).transpose(2, 0, 1)
    ys = ys * COLUMNS[metric].scale
    spread = ys.std(0, ddof=int(len(seeds) > 1))
    return charts.Series(group.label, xs.mean(0).tolist(), ys.mean(0).tolist(), spread.tolist())


def _bars(
    name: str, title: str, caption: str, series: dict[str, Any], x: str, y: str, log_y: bool = False
) -> Iterator[ReportFigure]:
    if series := {label: values for label, values in series.items() if values}:
        caption += _first(series, len(charts.COLOURS))
        yield ReportFigure(name, title, caption, charts.bars(series, x, y, log_y))


def _first(series: Any, limit: int) -> str:
    return f" Only the first {limit} of {len(series)} are drawn." if len(series) > limit else ""


def _last(run: Run) -> list[dict[str, Any]]:
    return run.rounds[-1:]


def _is_number(value: Any) -> bool:
    try:
        return bool(np.isfinite(float(value)))
    except (TypeError, ValueError):
        return False
