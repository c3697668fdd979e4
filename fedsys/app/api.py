"""`fedsys.run`."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsys.errors import InputError, unknown
from fedsys.experiment.config import Overrides, find_config
from fedsys.runtime.engines import ray
from fedsys.system.imports import pause_collection

ENGINES = ("ray", "inprocess")


@dataclass(frozen=True)
class Result:
    """A finished run. It also serves as the path of its folder."""

    path: Path
    metrics: dict[str, Any]
    """The last round's."""
    headline: str = "accuracy"
    """The name of the metric that stands for the run, such as `r2` or `personal_accuracy`."""

    @property
    def score(self) -> float | None:
        """That metric's value, or None if it is undefined."""
        return self.metrics.get(self.headline)

    def __fspath__(self) -> str:
        return str(self.path)


def run(
    preset_or_path: str | Path,
    overrides: Overrides | None = None,
    *,
    out: str | Path | None = None,
    engine: str = "ray",
    resume: bool = False,
    ray_address: str | None = None,
) -> Result:
    """Run a preset or a YAML file, with overrides such as {"rounds": 2} or ["rounds=2"].

    With `resume`, the run in `out` goes on from its last checkpoint. Raises InputError before
    round 1, or RunError after it.
    """
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    if ray_address and engine != "ray":
        raise InputError("--ray-address is for the ray engine. Leave out one of the two.")
    config = find_config(preset_or_path)
    if engine == "ray" and (ray_address := ray_address or os.environ.get("RAY_ADDRESS")):
        ray.check_address(ray_address)

    # Ray takes about as long to start as torch to import, so they do it side by side.
    with ray.start_pool(ray_address) if engine == "ray" else nullcontext() as pool:
        with pause_collection():
            from fedsys.experiment.resolution import resolve
            from fedsys.experiment.start import out_folder
            from fedsys.runtime.launch import launch

        folder = out_folder(config, out, resume)
        experiment = resolve(config, overrides or ())
        folder = launch(experiment, config.stem, folder, resume, pool, ray_address)
    summary = folder.summary()
    return Result(folder.path, summary["metrics"], summary.get("headline", "accuracy"))
