"""A process of ours that runs Ray, all of whose processes end with its parent.

Orders and reports are pickled, on pipes that only these two hold. Its last report is `error`.
"""

import os
import pickle
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast
from uuid import uuid4

import psutil

from fedsys.errors import InputError, RunError
from fedsys.runtime.patches import OFFLINE
from fedsys.system.plugins import project

Report = dict[str, Any]
RUN = "import gc; gc.disable(); import {0}; gc.freeze(); gc.enable(); {0}.main()"
"""The garbage collector would slow the imports down, and would find nothing."""
MARK = "FEDSYS_ENGINE"
"""A variable that all the engine's processes inherit, by which even orphans can be found."""


@dataclass
class RayProcess:
    """A process that has been started, and takes orders."""

    process: subprocess.Popen[bytes]
    mark: str
    noise: Path
    """Holds what it has printed before it knew its folder."""
    folder: Path | None = None

    def send(self, order: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # it has ended, which the next report will show
            _write(order, self.process.stdin)

    def receive(self) -> Report:
        """Raises RunError if that is what it reports, or if it has ended."""
        assert self.process.stdout
        try:
            report = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise RunError(f"Ray stopped before the end. {self._explain()}") from None
        if report.get("error"):
            raise RunError(report["error"])
        return report

    def reports(self, orders: dict[str, Any], folder: Path) -> Iterator[Report]:
        """For a process that takes all its orders at once. It prints into the folder's log."""
        self.folder = folder
        self.send(orders | {"folder": folder})
        while "error" not in (report := self.receive()):
            yield report

    def stop(self) -> None:
        self.process.kill()
        end_marked(self.mark)
        with suppress(OSError):  # an order may still lie in the buffer
            cast(IO[bytes], self.process.stdin).close()

    def _explain(self) -> str:
        noise = self.noise.read_bytes()
        if not self.folder:
            return noise.decode(errors="replace")[-2000:]
        with (self.folder / "engine.log").open("ab") as log:
            log.write(noise)
        return f"See {self.folder / 'engine.log'}"


def _write(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, protocol=5)  # which writes an array with no copy
    pipe.flush()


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
        ) as process,
    ):
        engine = RayProcess(process, env[MARK], Path(noise.name))
        try:
            yield engine
        finally:
            engine.stop()


class Parent:
    """As the child sees it. It has standard output to itself."""

    def __init__(self) -> None:
        self.process = psutil.Process(int(sys.argv[1]))
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        threading.Thread(target=self._watch, daemon=True).start()

    @cached_property
    def orders(self) -> dict[str, Any]:
        """Those of `RayProcess.reports`."""
        orders = self.receive()
        print_into(orders["folder"])
        return orders

    @property
    def folder(self) -> Path:
        return self.orders["folder"]

    def receive(self) -> Any:
        try:
            return pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):  # the parent was killed
            _end_all()

    def send(self, **report: Any) -> None:
        _write(report, self._pipe)

    def _watch(self) -> None:
        while _is_alive(self.process):
            time.sleep(0.1)
        _end_all()


def print_into(folder: Path) -> None:
    """All that this process prints from now on goes to engine.log."""
    with (folder / "engine.log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _end_all() -> None:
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


def start_pool(address: str | None) -> AbstractContextManager[RayProcess]:
    return start_engine("fedsys.runtime.engines.pool", address)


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
