"""Runs an experiment on an engine."""

import logging

from fedsys.config.experiment import Experiment
from fedsys.errors import InputError
from fedsys.runs.folder import RunFolder
from fedsys.runtime.engines import inprocess, ray
from fedsys.runtime.loading import load_data
from fedsys.runtime.start import started
from fedsys.terminal import showing_progress

log = logging.getLogger("fedsys")


def launch(
    experiment: Experiment,
    name: str,
    folder: RunFolder | None,
    resume: bool,
    engine: str = "inprocess",
    ray_address: str | None = None,
) -> RunFolder:
    """Returns the finished run's folder. Without a `folder`, it makes one that is called `name`."""
    with showing_progress():
        if engine == "ray" and stays_in_process(experiment.local_plugins(), ray_address):
            engine = "inprocess"
        dataset = load_data(experiment)
        volumes = experiment.volumes(dataset)
        with started(experiment, dataset, volumes, name, folder, resume) as (plan, folder):
            if not folder.finished and engine == "ray":
                ray.run(folder, ray_address)
            elif not folder.finished:
                inprocess.run(plan, dataset, folder)
    return folder


def stays_in_process(local_plugins: list[str], ray_address: str | None) -> bool:
    """Ray's workers cannot import a class from a notebook or a script."""
    if not local_plugins:
        return False
    cause = f"Only this process has the class {local_plugins[0]}"
    if ray_address:
        raise InputError(f"{cause}, so it cannot run on a cluster. Move it to a module.")
    log.info("%s, so it runs here and not on Ray.", cause)
    return True
