"""The kinds of chart in a report, drawn at the width of a paper's column."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which colour-blind readers can tell apart, less their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
# Neighbours differ in their dashes and markers too, for a page that is printed in grey.
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1)))
MARKERS = "os^DvPX"
HATCHES = ("", "/////", ".....", "\\" * 5, "xxxx", "-----", "|||||", "++++")
GRID = "#e4e4e4"
MAX_SERIES = 32
COLUMN, PAGE = 3.4, 7.0
"""Inches, in a paper of two columns."""
LEGEND_LETTERS = 48
"""So many fit in a column's line."""
STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.8,
    "legend.borderaxespad": 0.4,
    "legend.borderpad": 0.1,
    "hatch.color": "white",
    "hatch.linewidth": 0.5,
    "text.parse_math": False,  # a $ in a name is a $
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
}


class Sample(NamedTuple):
    title: str
    panels: dict[str, np.ndarray]
    """Its views, by caption."""


class ReportFigure(NamedTuple):
    name: str
    """Its files are called so."""
    title: str
    caption: str
    figure: Figure
    table: list[list[str]] | None = None
    samples: Sequence[Sample] = ()
    """The page shows these in the figure's place, as they can wrap to a narrow screen."""

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > COLUMN


class Series(NamedTuple):
    label: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float]
    look: int | None = None
    """The number of its colour, dashes and markers. By default, its place among the others."""


class Panel(NamedTuple):
    title: str
    x: str
    series: Sequence[Series]
    doubling: bool = False
    """Whether each step along x doubles it."""


@contextmanager
def use_style() -> Iterator[None]:
    with style.context(["default", STYLE]), warnings.catch_warnings():
        # An SVG holds text, which the reader's own fonts draw.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield


def join_points(points: Iterable[tuple[str, float, float, float]]) -> list[Series]:
    """A series for each label, from points that are a label, x, y and the spread."""
    by_label: dict[str, list[list[float]]] = {}
    for label, *point in points:
        by_label.setdefault(label, []).append(point)
    columns = {label: zip(*sorted(own), strict=True) for label, own in by_label.items()}
    return [Series(label, x, y, spread) for label, (x, y, spread) in columns.items()]


def plot_lines(series: Sequence[Series], x: str, y: str, wide: str = "") -> Figure:
    """Each with a band of ± its spread. The axis `wide` turns logarithmic if it spans much."""
    figure, axes = _make_canvas(x, y)
    drawn = [
        _add_line(axes, one, i if one.look is None else one.look)
        for i, one in enumerate(series[:MAX_SERIES])
    ]
    axes.locator_params("x", nbins=5)
    if wide:
        axis = getattr(axes, f"{wide}axis")
        values = [value for one in series for value in getattr(one, wide)]
        if max(values) > 30 * min(values) > 0:
            axes.set(**{f"{wide}scale": "log"})
        axis.set_major_formatter(EngFormatter() if wide == "x" and min(values) > 1 else "{x:g}")
    heights = [value for one in series for value in one.y]
    if min(heights) < -10 * (top := max(*heights, 1)):  # or one bad score flattens all the others
        axes.set_yscale("symlog", linthresh=top, linscale=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(top=1.1 * top)
    if wide != "x" and all(float(value).is_integer() for one in series for value in one.x):
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    _add_legend(figure, drawn, [one.label for one in series])
    return figure


def plot_panels(rows: Sequence[Sequence[Panel]], y: str) -> Figure:
    """Charts across the page, with one legend. A label has the same look in each."""
    figure = Figure((PAGE, 2.1 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharey=True, squeeze=False)
    for axes in grid[:, 0]:
        axes.set_ylabel(y)
    looks: dict[str, int] = {}
    drawn: dict[str, Artist] = {}
    for axes, panel in zip(grid.flat, (panel for row in rows for panel in row), strict=True):
        axes.set(title=panel.title, xlabel=panel.x, axisbelow=True)
        axes.grid(axis="y", color=GRID)
        for one in panel.series:
            drawn[one.label] = _add_line(axes, one, looks.setdefault(one.label, len(looks)))
        if panel.doubling:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:,.0f}")
    _add_legend(figure, list(drawn.values()), list(drawn))
    return figure


def plot_bars(
    series: dict[str, dict[str, float]],
    x: str,
    y: str,
    looks: Mapping[str, int],
    log_y: bool = False,
) -> Figure:
    """A colour for each series, and a cluster of bars for each of their keys."""
    figure, axes = _make_canvas(x, y)
    series = dict(list(series.items())[: len(COLOURS)])
    names = list(dict.fromkeys(name for values in series.values() for name in values))
    width = 0.8 / len(series)
    drawn = []
    for index, (label, values) in enumerate(series.items()):
        places = [names.index(name) + (index + 0.5) * width - 0.4 for name in values]
        heights = list(values.values())
        turn, look = divmod(looks.get(label, index), len(COLOURS))
        colour, hatch = COLOURS[look], HATCHES[(look + turn) % len(HATCHES)]
        drawn.append(axes.bar(places, heights, width, color=colour, hatch=hatch)[0])
    _set_ticks(axes, "x", names)
    if log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    _add_legend(figure, drawn, list(series))
    return figure


def plot_matrix(
    cells: ArrayLike,
    columns: Sequence[str],
    rows: Sequence[str],
    x: str,
    y: str,
    form: str,
    scale: str = "linear",
) -> Figure:
    """Darker is more. A small one has its numbers written in. NaN is blank, and ±∞ has diverged."""
    figure, axes = _make_canvas(x, y)
    axes.grid(False)
    values = np.asarray(cells)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low = 0 if form == "d" else finite.min()  # counts start from none
    top = finite.max() if finite.max() > low else low + max(1, abs(low))
    shades = values.clip(low, top)
    image = axes.imshow(
        shades, "Blues", scale, vmin=low, vmax=top, aspect="auto", interpolation="none"
    )
    _set_ticks(axes, "x", columns)
    _set_ticks(axes, "y", rows)
    if len(rows) > 30 or len(columns) > 12:
        figure.colorbar(image)
        return figure
    slanted = axes.get_xticklabels()[0].get_rotation()
    figure.set_figheight(0.7 + 0.19 * len(rows) + (0.04 * _longest(columns) if slanted else 0))
    texts = [["diverged" if np.isinf(v) else format(v, form) for v in row] for row in values]
    cell = max(0.27, 0.06 * max(len(text) for row in texts for text in row))
    if 0.06 * _longest(rows) + cell * len(columns) > COLUMN - 0.3:
        figure.set_figwidth(PAGE)
    darkness = np.asarray(image.norm(shades))
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            ink = "white" if darkness[row, column] > 0.6 else "black"
            axes.text(column, row, texts[row][column], ha="center", va="center", color=ink, size=7)
    return figure


def plot_points(points: np.ndarray, x: str, y: str, look: int) -> Figure:
    """N x 2 of them, about the line on which y is x."""
    figure, axes = _make_canvas(x, y)
    figure.set_figheight(2.8)
    ends = points[:, 0].min(), points[:, 0].max()
    axes.plot(ends, ends, color=COLOURS[-1], lw=0.8, ls=DASHES[1])
    axes.scatter(
        points[:, 0], points[:, 1], s=9, color=COLOURS[look % len(COLOURS)], alpha=0.6, lw=0
    )
    axes.locator_params(nbins=5)
    return figure


def plot_picture(pixels: np.ndarray) -> Figure:
    figure = Figure((PAGE, PAGE * pixels.shape[0] / pixels.shape[1]))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels, interpolation="none")
    axes.set_axis_off()
    return figure


def plot_samples(samples: Sequence[Sample]) -> Figure:
    """Each under its title, with a caption over each of its views. Short ones share a row."""
    views = max(len(sample.panels) for sample in samples)
    abreast = max(1, 6 // views)
    across, down = abreast * views, -(-len(samples) // abreast)
    # In units of a view's width. One pair of axes draws far sooner than one for each view.
    line = 0.16 * across / PAGE
    captions = {own: fill(own, 120 // across) for sample in samples for own in sample.panels}
    lines = 1 + max(caption.count("\n") for caption in captions.values())
    head = line * (lines + any(sample.title for sample in samples))
    figure = Figure((PAGE, PAGE / across * down * (head + 1)))
    axes = figure.add_axes((0, 0, 1, 1))
    for place, (title, panels) in enumerate(samples):
        left, top = place % abreast * views, place // abreast * (head + 1) + head
        axes.text(left, top - (lines + 0.1) * line, title, weight="bold")
        for x, (caption, pixels) in enumerate(panels.items(), left):
            height, width = 0.96 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
            axes.text(x, top - 0.3 * line, captions[caption], size=7)
            axes.imshow(pixels, extent=(x, x + width, top + height, top), interpolation="none")
    axes.set(xlim=(0, across), ylim=(down * (head + 1), 0))
    axes.set_axis_off()
    return figure


def _make_canvas(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((COLUMN, 2.3), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(axis="y", color=GRID)
    return figure, axes


def _add_line(axes: Axes, one: Series, index: int) -> Artist:
    colour = COLOURS[index % len(COLOURS)]
    (line,) = axes.plot(one.x, one.y, color=colour, ls=DASHES[index % len(DASHES)], lw=1.1)
    every = -(-len(one.x) // 10)
    line.set(marker=MARKERS[index % len(MARKERS)], ms=3, markevery=(index % every, every))
    band = np.subtract(one.y, one.spread), np.add(one.y, one.spread)
    labels = (other.get_ylabel() for other in axes.figure.axes)
    low, high = np.clip(band, 0, 100) if any(label.endswith("%") for label in labels) else band
    if len(one.x) > 1:
        axes.fill_between(one.x, low, high, color=colour, alpha=0.18, lw=0)
    else:
        axes.vlines(one.x, low, high, color=colour, lw=1)
        line.set(ms=6, markevery=None)  # a lone point must show, also under another line
    return line


def _set_ticks(axes: Axes, side: str, names: Sequence[str]) -> None:
    step = -(-len(names) // (16 if side == "x" else 30))
    shown = [_shorten(name) for name in names[::step]]
    slanted = side == "x" and (_longest(shown) + 1) * len(shown) > 40
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    getattr(axes, f"set_{side}ticks")(range(0, len(names), step), shown, size=7, **slant)


def _add_legend(figure: Figure, drawn: Sequence[Artist], labels: Sequence[str]) -> None:
    """Above the data. The figure grows by its height, and keeps its width."""
    if len(labels) < 2:
        return
    letters = int(LEGEND_LETTERS * figure.get_figwidth() / COLUMN)
    shown = [fill(label, letters) for label in labels[: len(drawn)]]
    for columns in range(min(len(shown), 4), 0, -1):
        legend = figure.legend(drawn, shown, ncols=columns, loc="outside upper center")
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def _longest(names: Sequence[str]) -> int:
    return min(max(map(len, names)), LEGEND_LETTERS)


def _shorten(name: str) -> str:
    """Its ends tell most. The table beside the figure has it whole."""
    half = LEGEND_LETTERS // 2
    return name if len(name) <= LEGEND_LETTERS else f"{name[: half - 1]}…{name[-half:]}"
