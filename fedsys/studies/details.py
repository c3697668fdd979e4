"""The figures of one run, among them each task's own.

A report imports no task, as a run may have come from anyone. So a task brings its figure as data: a
score with one of the names below, or any score that is a row or a matrix of numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure
from fedsys.studies.gallery import draw_galleries
from fedsys.studies.results import PERSONAL, Group, Run
from fedsys.system.terminal import printable

MAX_SETTINGS = 6
MAX_OWN = 4


class Detail(NamedTuple):
    name: str
    title: str
    draw: Callable[[Run, int], Figure | None]
    """From a finished run and its setting's look. None if the run lacks what it needs."""
    caption: str = ""


def draw_confusion(run: Run, look: int) -> Figure | None:
    cells, classes = _read_array(run.final.get("confusion")), _name_classes(run)
    if cells.shape != (len(classes), len(classes)):
        return None
    return charts.plot_matrix(cells.astype(int), classes, classes, "Predicted", "True", "d")


def draw_predictions(run: Run, look: int) -> Figure | None:
    points = _read_array(run.final.get("predictions"))
    return (
        charts.plot_points(points, "Target", "Prediction", look)
        if points.shape[1:] == (2,)
        else None
    )


def draw_by_class(metric: str, x: str, y: str, run: Run, look: int) -> Figure | None:
    """The metrics `METRIC/N`. A class for which it is undefined has no bar and no name."""
    found = ((name, run.final.get(f"{metric}/{n}")) for n, name in enumerate(_name_classes(run)))
    bars = {name: 100 * score for name, score in found if score is not None}
    return charts.plot_bars({"": bars}, x, y, {"": look}) if bars else None


def draw_own(metric: str, run: Run, look: int) -> Figure:
    """A row as bars, and a matrix in shades. An axis as long as the classes has their names."""
    values, classes = _read_array(run.own[metric]), _name_classes(run)
    names = [classes if n == len(classes) else list(map(str, range(n))) for n in values.shape]
    if values.ndim == 2:
        return charts.plot_matrix(values, names[1], names[0], "", "", ".3g")
    bars = dict(zip(names[0], values.tolist(), strict=True))
    return charts.plot_bars({"": bars}, "", printable(metric), {"": look})


DETAILS = [
    Detail("confusion", "Confusion matrix", draw_confusion),
    Detail("predictions", "Predictions against targets", draw_predictions, "Of the first target."),
    Detail(
        "labels",
        "Average precision by label",
        partial(draw_by_class, "average_precision", "Label", "Average precision %"),
    ),
    Detail(
        "iou-by-class",
        "Intersection over union by class",
        partial(draw_by_class, "iou", "Class", "IoU %"),
        "The headline leaves out the background.",
    ),
]


def draw_details(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    """For the first seed of the first few settings."""
    drawn = []
    for number, group in enumerate([g for g in groups if g.finished][:MAX_SETTINGS], 1):
        run = group.finished[0]
        which = f"{group.title}, seed {run.config.get('seed')}."
        whose = " The global model's." * str(run.headline).startswith(PERSONAL)
        arrays = [name for name, value in run.own.items() if _read_array(value).ndim in (1, 2)]
        own = [Detail(name, printable(name), partial(draw_own, name)) for name in arrays[:MAX_OWN]]
        for name, title, draw, caption in DETAILS + own:
            if figure := draw(run, group.look):
                yield ReportFigure(f"{name}-{number}", title, f"{which}{whose} {caption}", figure)
        if (counts := (run.summary or {}).get("class_counts")) and counts not in drawn:
            drawn.append(counts)
            clients = [str(client) for client in range(len(counts))]
            figure = charts.plot_matrix(counts, _name_classes(run), clients, "Class", "Client", "d")
            yield ReportFigure(f"classes-{number}", "Classes by client", which, figure)
        for shown in draw_galleries(run):
            caption = f"{which}{whose} {shown.caption}"
            yield shown._replace(name=f"{shown.name}-{number}", caption=caption)


def _name_classes(run: Run) -> list[str]:
    return [printable(name) for name in (run.summary or {})["classes"]]


def _read_array(value: Any) -> np.ndarray:
    """It has no axes unless it is a full array of numbers. A user's task may give anything."""
    with suppress(TypeError, ValueError):
        if (array := np.array(value, float)).size:
            return np.where(np.isfinite(array), array, np.nan)
    return np.array(np.nan)
