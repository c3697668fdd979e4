"""Starts Flower's Ray engine in a session of its own, and ends all of it whatever happens."""

import json
import logging
import os
import site
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import fedsys
from fedsys.app.experiment import Experiment
from fedsys.app.internals import OFFLINE
from fedsys.data import Dataset
from fedsys.errors import RunError
from fedsys.runs import RunFolder

log = logging.getLogger("fedsys")


def run(experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    """The driver reads the experiment from the folder, and reports in lines of JSON."""
    engine_log = folder.path / "engine.log"
    with (
        engine_log.open("ab") as noise,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "fedsys.app.engines.driver", folder.path],
            # Ray's workers import from here first. In the user's folder, a clients.py would win.
            cwd=folder.path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=os.environ | OFFLINE | {"PYTHONPATH": _python_path()},
            start_new_session=True,
        ) as driver,
    ):
        try:
            for line in driver.stdout or ():
                report = json.loads(line)
                if "level" in report:
                    log.log(report["level"], "%s", report["text"])
                elif report["error"]:
                    raise RunError(report["error"])
                else:
                    return
            raise RunError(f"Flower's Ray engine stopped before the end. See {engine_log}")
        finally:
            end_session(driver.pid)


def _python_path() -> str:
    """So that the driver imports this copy of fedsys, installed or not."""
    ours = str(Path(fedsys.__file__).parents[1])
    paths = [] if ours in site.getsitepackages() else [ours]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(path).absolute()) for path in paths)


def end_session(session: int) -> None:
    """Kill every other process of a session, orphans too, and wait until they are gone."""
    while members := [p for p in psutil.process_iter() if _lives_in(p, session)]:
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _lives_in(process: psutil.Process, session: int) -> bool:
    try:
        in_session = process.pid != os.getpid() and os.getsid(process.pid) == session
        return in_session and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
