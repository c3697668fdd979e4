"""The three kinds of chart in a report, drawn to fit a paper's column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart, less their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
DASHES = ("-", "--", ":", "-.")
MAX_SERIES = len(COLOURS) * len(DASHES)
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.bbox": "tight",
    "text.parse_math": False,  # a $ in a name is a $
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
}


class ReportFigure(NamedTuple):
    name: str
    """Its files are called so."""
    title: str
    caption: str
    figure: Figure
    table: list[list[str]] | None = None


class Series(NamedTuple):
    label: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float]


def lines(series: Sequence[Series], x: str, y: str, wide: str = "") -> Figure:
    """Each with a band of ± its spread. The axis `wide` turns logarithmic if it spans much."""
    figure, axes = _canvas(x, y)
    drawn = []
    for index, one in enumerate(series[:MAX_SERIES]):
        dash, colour = DASHES[index // len(COLOURS)], COLOURS[index % len(COLOURS)]
        marker = "o" if len(one.x) <= 15 else ""
        drawn += axes.plot(one.x, one.y, ls=dash, color=colour, lw=1.4, marker=marker, ms=3)
        band = np.subtract(one.y, one.spread), np.add(one.y, one.spread)
        low, high = np.clip(band, 0, 100) if y.endswith("%") else band
        if len(one.x) > 1:
            axes.fill_between(one.x, low, high, color=colour, alpha=0.18, lw=0)
        else:
            axes.vlines(one.x, low, high, color=colour, lw=1)
    if wide:
        axis = getattr(axes, f"{wide}axis")
        values = [value for one in series for value in getattr(one, wide)]
        if max(values) > 30 * min(values) > 0:
            axes.set(**{f"{wide}scale": "log"})
        else:
            axis.get_major_locator().set_params(nbins=5)
        axis.set_major_formatter(EngFormatter() if wide == "x" and min(values) > 1 else "{x:g}")
    if wide != "x" and all(float(value).is_integer() for one in series for value in one.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(axes, drawn, [one.label for one in series])
    return figure


def bars(series: dict[str, dict[str, float]], x: str, y: str, log_y: bool = False) -> Figure:
    """A colour for each series, and a cluster of bars for each of their keys."""
    figure, axes = _canvas(x, y)
    series = dict(list(series.items())[: len(COLOURS)])
    names = list(dict.fromkeys(name for values in series.values() for name in values))
    width, drawn = 0.8 / len(series), []
    for index, values in enumerate(series.values()):
        places = [names.index(name) + (index + 0.5) * width - 0.4 for name in values]
        drawn.append(axes.bar(places, list(values.values()), width, color=COLOURS[index])[0])
    _ticks(axes, "x", names)
    if log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    _legend(axes, drawn, list(series))
    return figure


def matrix(
    values: np.ndarray, columns: Sequence[str], rows: Sequence[str], x: str, y: str, form: str
) -> Figure:
    """Darker is more. A small one has its numbers written in, and NaN stays blank."""
    figure, axes = _canvas(x, y)
    axes.grid(False)
    top = np.nanmax(values) if np.nanmax(values) > 0 else 1
    image = axes.imshow(values, "Blues", vmin=0, vmax=top, aspect="auto", interpolation="none")
    _ticks(axes, "x", columns)
    _ticks(axes, "y", rows)
    if len(rows) > 30 or len(columns) > 12:
        figure.colorbar(image)
        return figure
    figure.set_figheight(max(1.6, 0.3 * len(rows)))
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink = "white" if value > 0.6 * top else "black"
            axes.text(column, row, format(value, form), ha="center", va="center", color=ink, size=8)
    return figure


def picture(pixels: np.ndarray) -> Figure:
    figure = Figure((6, 6 * pixels.shape[0] / pixels.shape[1]))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels, interpolation="none")
    axes.set_axis_off()
    return figure


def _canvas(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((4.6, 3))
    axes = figure.add_subplot(xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(axis="y", color="#e4e4e4")
    return figure, axes


def _ticks(axes: Axes, side: str, names: Sequence[str]) -> None:
    step = -(-len(names) // (20 if side == "x" else 30))
    slanted = side == "x" and sum(len(name) + 1 for name in names[::step]) > 50
    style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    getattr(axes, f"set_{side}ticks")(range(0, len(names), step), names[::step], **style)


def _legend(axes: Axes, drawn: Sequence[Artist], labels: Sequence[str]) -> None:
    if len(labels) > 1:
        columns = 1 if max(map(len, labels)) > 30 else 2
        shown = labels[: len(drawn)]
        axes.legend(drawn, shown, ncols=columns, loc="lower left", bbox_to_anchor=(0, 1))
