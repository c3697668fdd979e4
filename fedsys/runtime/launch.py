"""Runs an experiment on an engine."""

from importlib.util import find_spec

from fedsys.errors import InputError
from fedsys.experiment import inprocess
from fedsys.experiment.loading import fit_to_data, keep_recorded_rules, load_data
from fedsys.experiment.schema import Experiment
from fedsys.experiment.start import start_run
from fedsys.runs.folder import RunFolder
from fedsys.runtime.engines import actors
from fedsys.runtime.engines.ray import RayProcess
from fedsys.system.terminal import log, show_progress


def launch(
    experiment: Experiment,
    name: str,
    folder: RunFolder | None,
    resume: bool,
    pool: RayProcess | None = None,
    ray_address: str | None = None,
) -> RunFolder:
    """Returns the finished run's folder. Without a `folder`, it makes one that is called `name`.

    The clients train on Ray if there is a `pool` that can have them, and else in process.
    """
    with show_progress():
        if pool and stays_in_process(experiment.local_plugins(), ray_address):
            pool.stop()
            pool = None
        workers = pool and actors.Workers(pool, on_cluster=bool(ray_address))
        if workers:  # they import while the data is read
            workers.hire(experiment, is_checked=False)
        experiment = keep_recorded_rules(experiment, folder)
        dataset = load_data(experiment)
        experiment = fit_to_data(experiment, dataset)
        volumes = experiment.volumes(dataset)
        clients = "elsewhere" if ray_address else "ray" if workers else "inprocess"
        with start_run(experiment, dataset, volumes, name, folder, resume, clients) as (
            plan,
            folder,
        ):
            if not folder.finished and workers:
                actors.run(workers, plan, dataset, folder)
            elif not folder.finished:
                inprocess.run(plan, dataset, folder)
    return folder


def stays_in_process(local_plugins: list[str], ray_address: str | None) -> bool:
    """Ray's workers cannot import a class from a notebook, and not every platform has Ray."""
    if local_plugins:
        cause = f"Only this process has the class {local_plugins[0]}"
        remedy = "Move it to a module."
    elif not find_spec("ray"):
        cause = "Ray is not installed"
        remedy = "Install it, or leave out --ray-address."
    else:
        return False
    if ray_address:
        raise InputError(f"{cause}, so the run cannot go to a cluster. {remedy}")
    log.info("%s, so the run stays in this process.", cause)
    return True
