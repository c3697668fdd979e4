"""The report's figure of a semantic link beside the classical ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fedsys.studies import charts
from fedsys.studies.charts import Panel, ReportFigure, Series
from fedsys.studies.results import Group, Spread

SNR_DB = 10
ANSWER_SYMBOLS = 32
WEBP_SYMBOLS = (256, 4096)
TITLES = {"semantic": "Semantic", "answer": "The camera's answer", "webp": "WebP"}
CHANNELS = {"awgn": "AWGN", "rayleigh": "Rayleigh"}


class Cell(NamedTuple):
    label: str
    link: str
    channel: str
    snr_db: float
    symbols: float


def draw_links(groups: Sequence[Group]) -> Iterator[ReportFigure]:
    cells = _collect_cells(groups)
    if not cells:
        return
    rows = [
        [_plot_by_snr(cells, channel) for channel in CHANNELS],
        [_plot_by_symbols(cells, channel) for channel in CHANNELS],
    ]
    caption = (
        f"The last round's accuracy. Symbols are complex, and the answer has {ANSWER_SYMBOLS} in "
        "the upper row. WebP has a perfect code at the channel's capacity, and where no file "
        "arrives the server answers with the commonest class."
    )
    figure = charts.plot_panels(rows, "Accuracy %")
    yield ReportFigure("links", "Accuracy over a link", caption, figure)


def _collect_cells(groups: Sequence[Group]) -> dict[Cell, Spread]:
    """A link is named by its setting too, if several settings have it."""
    found: dict[tuple[str, Cell], list[float]] = defaultdict(list)
    for group in groups:
        for row in (row for final in group.finals for row in final.get("links", ())):
            cell = Cell(TITLES[row["link"]], *(row[name] for name in Cell._fields[1:]))
            found[group.title, cell].append(100 * row["accuracy"])
    settings = Counter(link for _, link in {(setting, cell.link) for setting, cell in found})
    cells = {}
    for (setting, cell), values in found.items():
        label = f"{cell.label} ({setting})" if settings[cell.link] > 1 else cell.label
        cells[cell._replace(label=label)] = Spread.of(values)
    return cells


def _plot_by_snr(cells: dict[Cell, Spread], channel: str) -> Panel:
    def label(cell: Cell) -> str | None:
        if cell.link == "webp" and cell.symbols in WEBP_SYMBOLS:
            return f"{cell.label}, {cell.symbols:,} symbols"
        if cell.link == "semantic" or (cell.link, cell.symbols) == ("answer", ANSWER_SYMBOLS):
            return cell.label
        return None

    series = _select(cells, channel, label, "snr_db")
    return Panel(CHANNELS[channel], "Signal-to-noise ratio, dB", series)


def _plot_by_symbols(cells: dict[Cell, Spread], channel: str) -> Panel:
    series = _select(cells, channel, lambda c: c.label if c.snr_db == SNR_DB else None, "symbols")
    return Panel(f"{CHANNELS[channel]} at {SNR_DB} dB", "Symbols", series, doubling=True)


def _select(
    cells: dict[Cell, Spread], channel: str, label: Callable[[Cell], str | None], x: str
) -> list[Series]:
    return charts.join_points(
        (name, getattr(cell, x), mean, std or 0)
        for cell, (mean, std) in cells.items()
        if cell.channel == channel and (name := label(cell))
    )
