"""What `import fedsys` offers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsys.app.config import resolve
from fedsys.app.engines import inprocess, ray
from fedsys.app.layers import Overrides
from fedsys.app.saved import evaluate, load
from fedsys.app.start import load_data, start
from fedsys.app.terminal import showing_progress
from fedsys.errors import unknown

__all__ = ["evaluate", "load", "run"]

ENGINES = {"ray": ray.run, "inprocess": inprocess.run}


@dataclass(frozen=True)
class Result:
    """A finished run. It also serves as the path of its folder."""

    path: Path
    metrics: dict[str, Any]
    """The last round's."""

    def __fspath__(self) -> str:
        return str(self.path)


def run(
    preset_or_path: str | Path,
    overrides: Overrides | None = None,
    *,
    out: str | Path | None = None,
    engine: str = "ray",
) -> Result:
    """Run a preset or a YAML file, with overrides such as {"rounds": 2} or ["rounds=2"].

    Raises InputError before round 1, or RunError after it.
    """
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    experiment = resolve(preset_or_path, overrides or ())
    with showing_progress():
        dataset, name = load_data(experiment), Path(preset_or_path).stem
        volumes = experiment.volumes(dataset)
        experiment, folder = start(experiment, dataset, volumes, name, Path(out) if out else None)
        ENGINES[engine](experiment, dataset, folder)
    return Result(folder.path, folder.summary()["metrics"])
