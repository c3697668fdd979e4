"""`fedsys.report`."""

import re
from base64 import b64encode
from itertools import count
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from fedsys.errors import InputError
from fedsys.studies.charts import ReportFigure, use_style
from fedsys.studies.figures import FIGURES
from fedsys.studies.overview import describe_ending, list_choices
from fedsys.studies.pace import tabulate_target
from fedsys.studies.results import Group, find_varying, read_all, split_by_task
from fedsys.studies.tables import ReportTable, format_latex, list_tables
from fedsys.system.files import expand_home
from fedsys.system.sheets import encode_png
from fedsys.system.terminal import printable

TEMPLATE = Path(__file__).with_name("report.html.jinja").read_text("utf-8")


def report(
    folder: str | PathLike[str], *more: str | PathLike[str], target: float | None = None
) -> Path:
    """Write report.html, figures/ and tables/ into the first folder, and return the page's path.

    Each folder is a run, a sweep, or holds some of them. With a `target` for the headline
    score, a table gives the time and the bytes that each setting takes to reach it.
    """
    folders = [expand_home(path).absolute() for path in (folder, *more)]
    groups = read_all(folders)
    out = folders[0]
    runs = [run for group in groups for run in group.runs]
    settings = [run.setting for run in runs]
    varied = set(find_varying(settings))
    try:
        files = Files(out)
        with use_style():
            parts = [_write_part(own, files, target) for own in split_by_task(groups)]
        page = jinja2.Template(TEMPLATE, autoescape=True, trim_blocks=True).render(
            title=", ".join(printable(path.resolve().name) for path in folders),
            parts=parts,
            runs=runs,
            embed=_embed,
            common={k: v for s in settings for k, v in s.items() if k not in varied},
        )
        (out / "report.html").write_text(page, "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot write the report into {out}: {error}.") from None
    return out / "report.html"


class Files:
    """Those beside the page."""

    def __init__(self, out: Path) -> None:
        self.figures, self.tables = out / "figures", out / "tables"
        self.figures.mkdir(exist_ok=True)
        self.tables.mkdir(exist_ok=True)
        self._taken: set[str] = set()

    def save_table(self, table: ReportTable) -> ReportTable:
        table = table._replace(name=self._claim(self.tables, table.name))
        text = format_latex(table)
        (self.tables / f"{table.name}.tex").write_text(text, "utf-8", "backslashreplace")
        return table

    def save_figure(self, shown: ReportFigure) -> tuple[ReportFigure, str, ReportTable | None]:
        """As PDF and SVG. With the SVG in base64, for the page, and with any table."""
        name = self._claim(self.figures, shown.name)
        shown.figure.savefig(self.figures / f"{name}.pdf")
        shown.figure.set_layout_engine(None)  # it has been laid out, which takes longer than saving
        shown.figure.savefig(self.figures / f"{name}.svg")
        svg = b64encode((self.figures / f"{name}.svg").read_bytes()).decode()
        table = (
            self.save_table(ReportTable(name, shown.title, shown.table)) if shown.table else None
        )
        return shown._replace(name=name), svg, table

    def _claim(self, folder: Path, wanted: str) -> str:
        """A name that no other file has, and that is safe, as it may be a user's metric's."""
        stem = re.sub(r"[^\w.-]|^\.", "_", wanted, flags=re.ASCII)[:100]
        names = (stem if number == 1 else f"{stem}--{number}" for number in count(1))
        name = next(name for name in names if f"{folder}/{name.lower()}" not in self._taken)
        self._taken.add(f"{folder}/{name.lower()}")
        return name


def _embed(pixels: np.ndarray) -> str:
    return b64encode(encode_png(Image.fromarray(pixels))).decode()


def _write_part(groups: list[Group], files: Files, target: float | None) -> dict[str, object]:
    """What the page shows of one task."""
    runs = [run for group in groups for run in group.runs]
    tables = *list_tables(groups), *tabulate_target(groups, target)
    return {
        "choices": list_choices(groups),
        "ending": list(describe_ending(groups)),
        "unfinished": [run for run in runs if not run.summary],
        "splits": sorted({run.summary["split"] for run in runs if run.summary}),
        "tables": [files.save_table(table) for table in tables],
        "figures": [files.save_figure(shown) for draw in FIGURES for shown in draw(groups)],
    }
