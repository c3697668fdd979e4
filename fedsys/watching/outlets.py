"""Where an alarm goes. An outlet that fails says so, and the watch goes on."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from fedsys.errors import InputError
from fedsys.system.terminal import log, printable
from fedsys.watching.video import Frame

Alarm = dict[str, Any]
Outlet = Callable[[Alarm, Frame], None]
"""It may add to the alarm, for the outlets after it."""
TIMEOUT = 30.0
"""The seconds that a user's command may take."""
STDERR = 2


def print_line(alarm: Alarm, frame: Frame) -> None:
    print(json.dumps(alarm), flush=True)


class Saver:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--save cannot use {folder}: {error.strerror}.") from None
        self._folder = folder.absolute()

    def __call__(self, alarm: Alarm, frame: Frame) -> None:
        path = self._folder / f"{frame.clock:%Y%m%dT%H%M%S.%fZ}.jpg"
        try:
            frame.picture.save(path, quality=90)
            alarm["frame"] = str(path)
        except OSError as error:
            log.warning("The frame was not saved: %s", printable(str(error)))


class Publisher:
    """No shell runs the command, and the alarm is its input. So no name in it is ever code."""

    def __init__(self, command: str, background: Executor) -> None:
        try:
            self._words = shlex.split(command, posix=os.name == "posix")
        except ValueError as error:
            raise InputError(f"--publish cannot be split into words: {error}.") from None
        if not (self._words and shutil.which(self._words[0])):
            raise InputError(f"--publish has to begin with a program that is here: {command!r:.80}")
        self._background = background

    def __call__(self, alarm: Alarm, frame: Frame) -> None:
        self._background.submit(self._publish, f"{json.dumps(alarm)}\n".encode())

    def _publish(self, line: bytes) -> None:
        # Our output holds only alarms. The messages leave out the words, which may be passwords.
        try:
            ended = subprocess.run(self._words, input=line, stdout=STDERR, timeout=TIMEOUT)
            problem = f"exited with {ended.returncode}" if ended.returncode else ""
        except subprocess.TimeoutExpired:
            problem = f"was stopped after {TIMEOUT:g} s"
        except OSError as error:
            problem = f"did not start: {error.strerror}"
        if problem:
            log.warning("An alarm was not published, as %s %s.", self._words[0], problem)
