"""The process that hands a sweep's runs to Ray, as one task each, and reports as they end."""

import os
import traceback
from pathlib import Path
from typing import Any

from fedsys.errors import Diverged, InputError, RunError
from fedsys.runtime.engines.ray import Parent
from fedsys.runtime.patches import keep_ray_private
from fedsys.system.imports import pause_collection
from fedsys.system.plugins import project
from fedsys.system.quota import cores, gpu_share


def attempt_run(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Run what is left of one run in this process. Returns its score, or why it failed."""
    with pause_collection():  # only here, as the scheduler itself has no use for torch
        from fedsys.evaluation.metrics import format_score
        from fedsys.experiment.config import flatten
        from fedsys.experiment.resolution import assemble
        from fedsys.runs.folder import RunFolder
        from fedsys.runtime.launch import launch
        from fedsys.studies.results import DIVERGED

    try:
        (folder / DIVERGED).unlink(missing_ok=True)
        finished = launch(assemble(flatten(config)), "", RunFolder(folder), resume=True)
    except Diverged as error:
        (folder / DIVERGED).write_text(f"{error}\n", "utf-8", "replace")
        return {"failure": str(error), "diverged": True}
    except (InputError, RunError, OSError) as error:
        return {"failure": str(error)}
    except Exception as error:
        if folder.is_dir():
            (folder / "engine.log").write_text(traceback.format_exc(), "utf-8", "replace")
        return {"failure": f"{type(error).__name__}: {error}. See engine.log in its folder."}
    summary = finished.summary()
    name = summary.get("headline", "accuracy")
    return {"score": format_score(name, summary["metrics"].get(name))}


def attempt_on_ray(config: dict[str, Any], folder: Path, modules: Path) -> dict[str, Any]:
    os.environ["FEDSYS_PROJECT"] = str(modules)
    return attempt_run(config, folder)


def main() -> None:
    parent = Parent()
    keep_ray_private()
    import ray

    runs = parent.orders["runs"]
    jobs = parent.orders["jobs"]
    threads = max(config["train"]["threads"] for config in runs.values())
    own = "RAY_ADDRESS" not in os.environ
    if own:
        ray.init(
            address="local",
            num_cpus=max(cores(), threads * (jobs or 1)),
            num_gpus=parent.orders["gpus"],
        )
    else:
        ray.init()
    cpus, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
    if all(config["train"]["device"] == "cpu" for config in runs.values()):
        gpus = 0
    jobs = min(len(runs), jobs or gpus or max(1, cpus // threads))
    # Fewer runs than cores share them out. On a cluster, a run's cores have to be on one host.
    workers = max(1, cpus // threads // jobs) if own and not gpus else 1
    task = ray.remote(num_cpus=threads, max_retries=0)(attempt_on_ray)

    waiting = list(runs.items())
    running: dict[Any, str] = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            name, config = waiting.pop(0)
            config["workers"] = config["workers"] or workers
            share = gpus and (config["gpus_per_worker"] or gpu_share(jobs, gpus))
            started = task.options(num_gpus=share).remote(config, parent.folder / name, project())
            running[started] = name
        (ended,), _ = ray.wait(list(running))
        try:
            outcome = ray.get(ended)
        except ray.exceptions.RayError as error:
            outcome = {"failure": f"Its worker died. If memory ran out, lower --jobs. {error}"}
        parent.send(name=running.pop(ended), **outcome)
    parent.send(error=None)
