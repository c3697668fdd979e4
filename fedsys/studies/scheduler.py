"""The process that hands a sweep's runs to Ray, as one task each, and reports as they end."""

import os
from pathlib import Path
from typing import Any

from fedsys.parts.plugins import project
from fedsys.runtime.engines.process import Parent
from fedsys.runtime.patches import keep_ray_private
from fedsys.system.imports import collection_paused
from fedsys.system.quota import cores, gpu_share


def train(config: dict[str, Any], folder: Path, modules: Path) -> dict[str, Any]:
    with collection_paused():  # in the worker: the scheduler itself has no use for torch
        from fedsys.studies.attempt import attempt

    os.environ["FEDSYS_PROJECT"] = str(modules)
    return attempt(config, folder)


def main() -> None:
    parent = Parent()
    keep_ray_private()
    import ray

    runs = parent.orders["runs"]
    jobs = parent.orders["jobs"]
    threads = max(config["train"]["threads"] for config in runs.values())
    own = "RAY_ADDRESS" not in os.environ
    if own:
        ray.init(address="local", num_cpus=max(cores(), threads * (jobs or 1)))
    else:
        ray.init()
    cpus, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
    if all(config["train"]["device"] == "cpu" for config in runs.values()):
        gpus = 0
    jobs = min(len(runs), jobs or gpus or max(1, cpus // threads))
    # Fewer runs than cores share them out. On a cluster, a run's cores have to be on one host.
    workers = max(1, cpus // threads // jobs) if own and not gpus else 1
    task = ray.remote(num_cpus=threads, max_retries=0)(train)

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
