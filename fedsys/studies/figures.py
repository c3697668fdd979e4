"""What a report can show. Each function yields nothing if the runs lack what it needs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image

from fedsys.evaluation.metrics import RATES, client_accuracies
from fedsys.spiking.energy import COSTS
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure, Series
from fedsys.studies.findings import draw_attacks
from fedsys.studies.links import draw_links
from fedsys.studies.results import TOTALS, Group, Run, find_varying, parse_number, tell_apart
from fedsys.studies.tables import COLUMNS
from fedsys.system.terminal import printable

MAX_DETAILS = 6
"""Settings that get figures of their own."""
ACCURACY = COLUMNS["accuracy"].title
FULL_COUNT = "The last round's, by the full count of operations at integer costs."
Groups = Sequence[Group]


def draw_curves(groups: Groups) -> Iterator[ReportFigure]:
    seeded = any(len(group.runs) > 1 for group in groups)
    band = "The mean over seeds, with a band of one standard deviation." if seeded else "One seed."
    for name, title, x, metric in [
        ("accuracy", "Accuracy", "round", "accuracy"),
        ("loss", "Loss", "round", "loss"),
        ("bytes", "Accuracy against bytes", "bytes_up", "accuracy"),
        ("delay", "Accuracy against modelled delay", "modelled_total_delay", "accuracy"),
        ("time", "Accuracy against measured time", "measured_seconds", "accuracy"),
    ]:
        series = [curve for group in groups if (curve := _average_curve(group, x, metric)).x]
        along = {"round": "Round", "bytes_up": "Bytes uploaded"}.get(x) or COLUMNS[x].title
        wide = "x" if x == "bytes_up" else "y" if metric == "loss" else ""
        yield from _draw_lines(name, title, band, series, along, COLUMNS[metric].title, wide)


def draw_by_setting(groups: Groups) -> Iterator[ReportFigure]:
    """The final accuracy against each number that a study varies."""
    scored = [(g.finished[0].setting, score) for g in groups if (score := g.final("accuracy"))]
    for key in find_varying([setting for setting, _ in scored]):
        having = [(s, score) for s, score in scored if _is_number(s.get(key))]
        others = tell_apart([{k: v for k, v in s.items() if k != key} for s, _ in having])
        series = charts.join_points(
            (printable(label), float(s[key]), 100 * score.mean, 100 * (score.std or 0))
            for label, (s, score) in zip(others, having, strict=True)
        )
        if key.replace(".", "_").isidentifier() and any(len(set(one.x)) > 1 for one in series):
            name, title = f"accuracy-by-{key}", f"Accuracy against {key}"
            yield from _draw_lines(name, title, "The last round's.", series, key, ACCURACY)


def draw_clients(groups: Groups) -> Iterator[ReportFigure]:
    """The spread of the clients' accuracies on their own test data."""
    series = []
    for group in groups:
        ranked = [sorted(found) for final in group.finals if (found := client_accuracies(final))]
        if alike := [accuracies for accuracies in ranked if len(accuracies) == len(ranked[0])]:
            percent = 100 * np.array(alike)
            ranks = list(range(1, percent.shape[1] + 1))
            spread = percent.std(0, ddof=int(len(percent) > 1))
            series.append(Series(group.label, ranks, percent.mean(0), spread))
    caption = "The last round's model on each client's own samples, ranked for each seed."
    along = "Clients, from the worst to the best"
    yield from _draw_lines("clients", "Accuracy by client", caption, series, along, ACCURACY)


def draw_retention(groups: Groups) -> Iterator[ReportFigure]:
    series = {
        group.label: {name: 100 * share for name, share in kept.items()}
        for group in groups
        if (kept := group.averaged("kept", lambda run: run.rounds))
    }
    caption = "The share of each array's coordinates that clients sent, over all rounds."
    yield from _draw_bars("retention", "Top-κ retention", caption, series, "Array", "Kept %")


def draw_energy(groups: Groups) -> Iterator[ReportFigure]:
    """The full count, of spiking networks and of any conventional ones beside them."""
    multiplying, accumulating = COSTS["int"]
    prices = {
        "accumulates": accumulating,
        "multiply_accumulates": multiplying,
        "neuron_updates": multiplying,
    }
    counts = {group.label: group.averaged("operations", _get_last_round) for group in groups}
    if any(own.get("neuron_updates") for own in counts.values()):
        series = {
            label: {n.replace("_", " "): own[n] * price / 1e6 for n, price in prices.items()}
            for label, own in counts.items()
            if own
        }
        title = "Energy by operation"
        yield from _draw_bars("energy", title, FULL_COUNT, series, "", "µJ per image")


def draw_papers_energy(groups: Groups) -> Iterator[ReportFigure]:
    series: dict[str, dict[str, float]] = {}
    for group in groups:
        if group.reproduces_paper and (spiking := group.averaged("snn_energy_uj", _get_last_round)):
            twin = group.averaged("cnn_energy_uj", _get_last_round)
            series |= {} if twin in series.values() else {f"{group.label}, as a CNN": twin}
            series[group.label] = spiking
    caption = "By the paper's count, at integer costs. It leaves out the neurons, and so is low."
    title = "Energy by layer"
    yield from _draw_bars("energy-by-layer", title, caption, series, "", "µJ per image", log_y=True)


def draw_accuracy_by_energy(groups: Groups) -> Iterator[ReportFigure]:
    series = [
        Series(group.label, [cost.mean], [100 * score.mean], [100 * (score.std or 0)])
        for group in groups
        if (cost := group.final("full_energy_uj/int")) and (score := group.final("accuracy"))
    ]
    costs = [one.x[0] for one in series]
    if costs and max(costs) > 1.1 * min(costs):
        name, title = "accuracy-by-energy", "Accuracy against energy"
        along = "Estimated µJ per image"
        yield from _draw_lines(name, title, FULL_COUNT, series, along, ACCURACY, "x")


def draw_semantic(groups: Groups) -> Iterator[ReportFigure]:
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
    yield from _draw_bars("metrics", "The five metrics", "The last round's.", rates, "", "%")
    delays = {}
    for group in groups:
        by_device = group.averaged("modelled_device_delay", lambda run: run.rounds)
        delays[group.label] = {device: by_device[device] for device in sorted(by_device, key=int)}
    caption = "Modelled, not measured: the mean over the rounds in which the device took part."
    title = "Delay by device"
    yield from _draw_bars("devices", title, caption, delays, "Device", "Seconds a round")


def draw_details(groups: Groups) -> Iterator[ReportFigure]:
    """For the first seed of the first few settings."""
    drawn = []
    for number, group in enumerate([g for g in groups if g.finished][:MAX_DETAILS], 1):
        run = group.finished[0]
        summary = run.summary or {}
        which = f"{group.label}, seed {run.config.get('seed')}."
        classes = [printable(name) for name in summary["classes"]]
        if run.folder.heatmaps.exists():
            with Image.open(run.folder.heatmaps, formats=["PNG"]) as sheet:
                figure = charts.plot_picture(np.asarray(sheet))
            yield ReportFigure(f"esc-{number}", "ESC maps", which, figure)
        if confusion := summary["metrics"].get("confusion"):
            figure = charts.plot_matrix(confusion, classes, classes, "Predicted", "True", "d")
            yield ReportFigure(f"confusion-{number}", "Confusion matrix", which, figure)
        if (counts := summary.get("class_counts")) and counts not in drawn:
            drawn.append(counts)
            numbers = [str(client) for client in range(len(counts))]
            figure = charts.plot_matrix(counts, classes, numbers, "Class", "Client", "d")
            yield ReportFigure(f"classes-{number}", "Classes by client", which, figure)


FIGURES = [draw_attacks, draw_curves, draw_clients, draw_by_setting, draw_retention, draw_energy]
FIGURES += [draw_papers_energy, draw_accuracy_by_energy, draw_links, draw_semantic, draw_details]


def _average_curve(group: Group, x: str, metric: str) -> Series:
    """Through the rounds that all seeds have scored. Unfinished runs count if none has finished."""
    seeds = []
    for run in group.finished or group.runs:
        if any(x not in row for row in run.rounds):  # not every stored run has it
            continue
        along = [row[x] for row in run.rounds]
        pairs = zip(run.rounds, accumulate(along) if x in TOTALS else along, strict=True)
        seeds += [{row["round"]: (at, row[metric]) for row, at in pairs if metric in row}]
    seeds = [seed for seed in seeds if seed]
    shared = sorted(set.intersection(*map(set, seeds))) if seeds else []
    if not shared:
        return Series(group.label, [], [], [])
    xs, ys = np.array([[seed[number] for number in shared] for seed in seeds]).transpose(2, 0, 1)
    ys = ys * COLUMNS[metric].scale
    spread = ys.std(0, ddof=int(len(seeds) > 1))
    return Series(group.label, xs.mean(0).tolist(), ys.mean(0).tolist(), spread.tolist())


def _draw_lines(
    name: str, title: str, caption: str, series: list[Series], x: str, y: str, wide: str = ""
) -> Iterator[ReportFigure]:
    if series:
        caption += _note_limit(series, charts.MAX_SERIES)
        yield ReportFigure(name, title, caption, charts.plot_lines(series, x, y, wide))


def _draw_bars(
    name: str, title: str, caption: str, series: dict[str, Any], x: str, y: str, log_y: bool = False
) -> Iterator[ReportFigure]:
    if series := {label: values for label, values in series.items() if values}:
        caption += _note_limit(series, len(charts.COLOURS))
        yield ReportFigure(name, title, caption, charts.plot_bars(series, x, y, log_y))


def _note_limit(series: Any, limit: int) -> str:
    return f" Only the first {limit} of {len(series)} are drawn." if len(series) > limit else ""


def _get_last_round(run: Run) -> list[dict[str, Any]]:
    return run.rounds[-1:]


def _is_number(value: Any) -> bool:
    number = parse_number(str(value))
    return not isinstance(number, str) and bool(np.isfinite(number))
