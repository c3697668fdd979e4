"""`fedsys.table`."""

from os import PathLike
from typing import Any

from fedsys.studies.labels import typed
from fedsys.studies.results import read_all
from fedsys.system.files import expanded


def table(*folders: str | PathLike[str], last: bool = False) -> list[dict[str, Any]]:
    """The metrics of runs and sweeps, as rows that `pandas.DataFrame` takes.

    There is a row for each round of each run, or with `last` for the last round of each finished
    run. It begins with the run's `setting`, its choices in the sweep, and its `seed`.
    """
    rows = []
    for group in read_all([expanded(folder) for folder in folders]):
        choices = {key: typed(text) for key, text in group.choices.items() if key != "variant"}
        for run in group.finished if last else group.runs:
            about: dict[str, Any] = {"setting": group.label, **group.choices, **choices}
            about["seed"] = int(run.config.get("seed", 0))
            rows += [about | metrics for metrics in (run.rounds[-1:] if last else run.rounds)]
    return rows
