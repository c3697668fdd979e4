"""A process of ours in a session of its own, all of which ends with its parent."""

import os
import site
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

import fedsys
from fedsys.app.internals import OFFLINE
from fedsys.parts import project


@contextmanager
def child(
    module: str, *args: str | Path, env: Mapping[str, str], **pipes: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """`python -m module args`, which has to call `end_with_parent`."""
    ours = {"PYTHONPATH": _python_path(), "FEDSYS_PROJECT": str(project())}
    with (
        # Ray's workers import from this folder first, so it must hold no one's files.
        TemporaryDirectory(prefix="fedsys-") as empty,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module, *args],
            cwd=empty,
            stdin=subprocess.PIPE,
            env={**os.environ, **OFFLINE, **ours, **env},
            start_new_session=True,
            **pipes,
        ) as process,
    ):
        try:
            yield process
        finally:
            end_session(process.pid)


def end_with_parent() -> None:
    def watch() -> None:
        os.read(0, 1)  # returns when the parent is gone, even by SIGKILL
        end_session(os.getpid())
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
    ours = str(Path(fedsys.__file__).parents[1])
    paths = [] if ours in site.getsitepackages() else [ours]
    paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(path).absolute()) for path in paths)
