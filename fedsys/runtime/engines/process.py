"""A process of ours that runs Ray, in a session of its own, all of which ends with its parent.

It gets its orders as a line of JSON, and reports in such lines. Its last report is `error`.
"""

import json
import logging
import os
import site
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from fedsys.errors import RunError
from fedsys.plugins import project
from fedsys.runtime.patches import OFFLINE

Report = dict[str, Any]


@contextmanager
def reports_of(
    module: str, orders: dict[str, Any], folder: Path, ray_address: str | None
) -> Iterator[Iterator[Report]]:
    """Start `python -m module`, which makes a `Parent`. What it prints goes to engine.log."""
    env = OFFLINE | {"PYTHONPATH": _python_path(), "FEDSYS_PROJECT": str(project())}
    env |= {"RAY_ADDRESS": ray_address} if ray_address else {}
    with (
        (folder / "engine.log").open("ab") as noise,
        # Ray's workers import from this folder first, so it must hold no one's files.
        TemporaryDirectory(prefix="fedsys-") as empty,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, folder],
            cwd=empty,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=os.environ | env,
            start_new_session=True,
            text=True,
        ) as process,
    ):
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(orders), file=process.stdin, flush=True)
            yield _until_the_end(map(json.loads, process.stdout or ()), folder)
        finally:
            end_session(process.pid)


def _until_the_end(reports: Iterable[Report], folder: Path) -> Iterator[Report]:
    for report in reports:
        if "error" not in report:
            yield report
        elif report["error"]:
            raise RunError(report["error"])
        else:
            return
    raise RunError(f"Ray stopped before the end. See {folder / 'engine.log'}")


class Parent(logging.Handler):
    """As the child sees it. It has standard output to itself, and can take the log."""

    def __init__(self) -> None:
        super().__init__()
        self.folder, self.orders = Path(sys.argv[1]), json.loads(input())
        self._pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, **report: Any) -> None:
        print(json.dumps(report), file=self._pipe, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, text=record.getMessage())

    def _watch(self) -> None:
        os.read(0, 1)  # returns when the parent is gone, even by SIGKILL
        end_session(os.getpid())
        os._exit(1)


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


def _python_path() -> str:
    """So that the child imports this copy of fedsys, installed or not."""
    ours = str(Path(__file__).parents[3])
    paths = [] if ours in site.getsitepackages() else [ours]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(path).absolute()) for path in paths)
