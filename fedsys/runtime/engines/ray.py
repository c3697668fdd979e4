"""A process of ours that runs Ray, all of whose processes end with its parent.

It gets its orders as a line of JSON, and reports in such lines. Its last report is `error`.
"""

import json
import logging
import os
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import psutil

from fedsys.errors import InputError, RunError
from fedsys.runtime.patches import OFFLINE
from fedsys.system.plugins import project
from fedsys.system.terminal import log

Report = dict[str, Any]
RUN = "import gc; gc.disable(); import {0}; gc.freeze(); gc.enable(); {0}.main()"
"""The garbage collector would slow the imports down, and would find nothing."""
MARK = "FEDSYS_ENGINE"
"""A variable that all the engine's processes inherit, by which even orphans can be found."""


@dataclass(frozen=True)
class RayProcess:
    """A process that has been started, and waits for its orders."""

    process: subprocess.Popen[str]
    noise: Path
    """Holds what it has printed before it knew its folder."""

    def reports(self, orders: dict[str, Any], folder: Path) -> Iterator[Report]:
        """What it prints from now on goes to engine.log in the folder."""
        with suppress(BrokenPipeError):
            print(json.dumps(orders | {"folder": str(folder)}), file=self.process.stdin, flush=True)
        for report in map(json.loads, self.process.stdout or ()):
            if "error" not in report:
                yield report
            elif report["error"]:
                raise (InputError if report.get("input") else RunError)(report["error"])
            else:
                return
        with (folder / "engine.log").open("ab") as log:
            log.write(self.noise.read_bytes())
        raise RunError(f"Ray stopped before the end. See {folder / 'engine.log'}")


@contextmanager
def start_engine(module: str, ray_address: str | None) -> Iterator[RayProcess]:
    """Start the module's `main`, which makes a `Parent`. It can import while the caller does."""
    env = OFFLINE | {"PYTHONPATH": _build_python_path(), "FEDSYS_PROJECT": str(project())}
    # Without SPT_NOENV, Ray's workers overwrite their environment with their title.
    env |= {MARK: uuid4().hex, "SPT_NOENV": "1"}
    env |= {"RAY_ADDRESS": ray_address} if ray_address else {}
    with (
        # Ray's workers import from this folder first, so it must hold no one's files.
        TemporaryDirectory(prefix="fedsys-", ignore_cleanup_errors=True) as empty,
        Path(empty, "early.log").open("wb") as noise,
        subprocess.Popen(
            [sys.executable, "-P", "-c", RUN.format(module), str(os.getpid())],
            cwd=empty,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=os.environ | env,
            # Ctrl-C is for this process alone, on POSIX and on Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            text=True,
        ) as process,
    ):
        try:
            yield RayProcess(process, Path(noise.name))
        finally:
            process.kill()
            end_marked(env[MARK])


class Parent(logging.Handler):
    """As the child sees it. It has standard output to itself, and can take the log."""

    def __init__(self) -> None:
        super().__init__()
        self.process = psutil.Process(int(sys.argv[1]))
        self.orders = json.loads(input())
        self.folder = Path(self.orders["folder"])
        self._pipe = os.fdopen(os.dup(1), "w")
        with (self.folder / "engine.log").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, **report: Any) -> None:
        print(json.dumps(report), file=self._pipe, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, text=record.getMessage())

    def _watch(self) -> None:
        while _is_alive(self.process):
            time.sleep(0.1)
        end_marked(os.environ[MARK])
        os._exit(1)


def end_marked(mark: str) -> None:
    """Kill every other process that has the mark, and wait until they are gone."""
    while marked := [process for process in psutil.process_iter() if _has_mark(process, mark)]:
        for process in marked:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _has_mark(process: psutil.Process, mark: str) -> bool:
    with suppress(OSError, psutil.Error):  # it has ended, or is someone else's
        return process.pid != os.getpid() and process.environ().get(MARK) == mark
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _build_python_path() -> str:
    """So that the child imports this copy of fedsys, installed or not."""
    ours = str(Path(__file__).parents[3])
    paths = [] if ours in site.getsitepackages() else [ours]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(path).absolute()) for path in paths)


def start_simulation(address: str | None) -> AbstractContextManager[RayProcess]:
    return start_engine("fedsys.runtime.engines.simulation", address)


def run(engine: RayProcess, folder: Path) -> None:
    """The simulation's process reads the experiment from the folder."""
    for report in engine.reports({}, folder):
        log.log(report["level"], "%s", report["text"])


def check_address(address: str) -> None:
    """Ray itself would try for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Give the HOST:PORT that "
            "`ray start --head` printed."
        ) from None
