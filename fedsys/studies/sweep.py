"""`fedsys.sweep`."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedsys.errors import InputError, RunError
from fedsys.experiment.capacity import check_gpu_share
from fedsys.experiment.config import Overrides, find_config, read_overrides
from fedsys.experiment.loading import fit_to_data, keep_recorded_rules, load_data
from fedsys.experiment.resume import plan_resume
from fedsys.experiment.start import check
from fedsys.runs.folder import FORMAT, RunFolder, lock_folder, read_versioned
from fedsys.runtime.engines.ray import check_address, start_engine
from fedsys.runtime.launch import stays_in_process
from fedsys.studies.overview import note_unranked
from fedsys.studies.plan import Planned, plan
from fedsys.studies.results import MANIFEST, read_sweep, split_by_task
from fedsys.studies.scheduler import attempt_run
from fedsys.studies.tables import tabulate_briefly, write_csv, write_hparams
from fedsys.system.files import expand_home, write_atomically
from fedsys.system.hardware import gpu_count
from fedsys.system.terminal import format_table, log, printable, show_progress

Outcome = dict[str, Any]
"""A run's `name`, and its `score` or else its `failure`."""


def sweep(
    study_or_path: str | Path,
    overrides: Overrides | None = None,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    ray_address: str | None = None,
) -> Path:
    """Run what is left of a study, `jobs` runs at a time, and return the sweep's folder.

    Raises InputError before the first run. If runs fail, it raises RunError after the last.
    """
    study = find_config(study_or_path, "study")
    runs = plan(study, read_overrides(overrides or ()))
    folder = expand_home(out or Path("runs", study.stem)).absolute()
    with show_progress():
        failures = carry_out(runs, study.stem, folder, jobs, dry_run, ray_address)
        if not dry_run:
            for groups in split_by_task(read_sweep(folder)):
                table = format_table(tabulate_briefly(groups), "right")
                log.info("\n%s", "\n".join([table, *note_unranked(groups)]))
            log.info("\nThe table is in %s", folder / "results.csv")
    raise_for(failures, len(runs))
    return folder


def carry_out(
    runs: list[Planned],
    name: str,
    folder: Path,
    jobs: int | None,
    dry_run: bool,
    ray_address: str | None,
) -> list[Outcome]:
    """Check all the runs, make those that have not finished, and return those that failed."""
    _refuse_other(folder)
    # A sweep that has begun keeps its split, also in the runs that are left.
    begun = [own for run in runs if (own := RunFolder(folder / run.name)).config.exists()][:1]
    runs = [run._replace(experiment=keep_recorded_rules(run.experiment, *begun)) for run in runs]
    if ray_address := ray_address or os.environ.get("RAY_ADDRESS"):
        check_address(ray_address)
    done = _check_runs(runs, folder, on_cluster=bool(ray_address))
    left = [run for run in runs if done[run.name] is not None]
    log.info("%d runs, of which %d have finished.", len(runs), len(runs) - len(left))
    if dry_run:
        states = {None: "finished", 0: "to run"}
        rows = [(states.get(done[run.name], "to resume"), run.name) for run in runs]
        log.info("%s", format_table(rows))
        return []

    with lock_folder(folder):
        listed = [{"folder": run.name, "choices": run.choices} for run in runs]
        manifest = {"format": FORMAT, "study": name, "runs": listed}
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())
        log.info("Curves: tensorboard --logdir %s", shlex.quote(str(folder)))
        failures = _run_all(left, folder, jobs, ray_address) if left else []
        groups = read_sweep(folder)
        write_csv(groups, folder / "results.csv")
        write_hparams(groups, folder)
    return failures


def raise_for(failures: list[Outcome], runs: int) -> None:
    if lines := [f"  {failed['name']}: {printable(failed['failure'])}" for failed in failures]:
        raise RunError("\n".join([f"{len(lines)} of {runs} runs failed:", *lines]))


def _refuse_other(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        read_versioned(folder / MANIFEST)
    elif any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files, and is no sweep. Choose another --out.")


def _check_runs(runs: list[Planned], folder: Path, on_cluster: bool) -> dict[str, int | None]:
    """The rounds that each run has behind it, or None if it has finished."""
    done: dict[str, int | None] = {}
    loaded = None
    for run in sorted(runs, key=_data_key):
        own = RunFolder(folder / run.name)
        try:
            if loaded != _data_key(run):
                loaded = _data_key(run)
                dataset = load_data(run.experiment)
            experiment = fit_to_data(run.experiment, dataset)
            rounds = plan_resume(experiment, dataset, own)[1] if own.config.exists() else 0
            done[run.name] = None if own.finished and rounds == experiment.rounds else rounds
            if done[run.name] is not None:
                # How many workers a run gets is settled later, and it checks its memory again.
                volumes = experiment.volumes(dataset)
                check(experiment, dataset, volumes, own, engine="elsewhere")
                if not on_cluster:
                    check_gpu_share(experiment)
        except InputError as error:
            raise InputError(f"{run.name}: {error}") from None
    return done


def _data_key(run: Planned) -> str:
    """Runs with equal keys have the same images. Only noise depends on the seed."""
    data = run.experiment.data
    return repr((data, (data.train_noise or data.test_noise) and run.experiment.seed))


def _run_all(
    runs: list[Planned], folder: Path, jobs: int | None, address: str | None
) -> list[Outcome]:
    """Returns those that failed."""
    failures = []
    for count, outcome in enumerate(_attempt_each(runs, folder, jobs, address), 1):
        result = "failed" if "failure" in outcome else outcome["score"]
        log.info("[%d/%d] %s: %s", count, len(runs), outcome["name"], result)
        if "failure" in outcome:
            failures.append(outcome)
    return failures


def _attempt_each(
    runs: list[Planned], folder: Path, jobs: int | None, address: str | None
) -> Iterator[Outcome]:
    local_plugins = [name for run in runs for name in run.experiment.local_plugins()]
    if stays_in_process(local_plugins, address):
        for run in runs:
            yield {"name": run.name} | attempt_run(run.experiment.as_config(), folder / run.name)
        return
    orders = {"jobs": jobs, "runs": {run.name: run.experiment.as_config() for run in runs}}
    orders["gpus"] = gpu_count()  # Ray's own count can fail where torch's works
    with start_engine("fedsys.studies.scheduler", address) as scheduler:
        yield from scheduler.reports(orders, folder)
