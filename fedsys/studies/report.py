"""`fedsys.report`."""

from base64 import b64encode
from os import PathLike
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from fedsys.errors import InputError
from fedsys.studies.charts import use_style
from fedsys.studies.figures import FIGURES
from fedsys.studies.results import find_varying, read_all
from fedsys.studies.tables import COLUMNS, tabulate
from fedsys.system.files import expand_home
from fedsys.system.terminal import printable

TEMPLATE = Path(__file__).with_name("report.html.jinja").read_text("utf-8")


def report(folder: str | PathLike[str], *more: str | PathLike[str]) -> Path:
    """Write report.html and figures/ into the first folder, and return the page's path.

    Each folder is a run, a sweep, or holds some of them.
    """
    folders = [expand_home(path).absolute() for path in (folder, *more)]
    groups = read_all(folders)
    out = folders[0]
    runs = [run for group in groups for run in group.runs]
    settings = [run.setting for run in runs]
    varied = set(find_varying(settings))
    try:
        (out / "figures").mkdir(exist_ok=True)
        with use_style():
            figures = [
                (shown, _save(shown.figure, out / "figures", shown.name))
                for draw in FIGURES
                for shown in draw(groups)
            ]
        page = jinja2.Template(TEMPLATE, autoescape=True, trim_blocks=True).render(
            title=", ".join(printable(path.resolve().name) for path in folders),
            splits=sorted({run.summary["split"] for run in runs if run.summary}),
            results=tabulate(groups, list(COLUMNS)),
            figures=figures,
            runs=runs,
            common={k: v for s in settings for k, v in s.items() if k not in varied},
        )
        (out / "report.html").write_text(page, "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot write the report into {out}: {error}.") from None
    return out / "report.html"


def _save(figure: Figure, folder: Path, name: str) -> str:
    """As PDF and SVG. Returns the SVG in base64, for the page."""
    figure.savefig(folder / f"{name}.pdf")
    figure.savefig(folder / f"{name}.svg")
    return b64encode((folder / f"{name}.svg").read_bytes()).decode()
