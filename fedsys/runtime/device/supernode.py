"""A SuperNode that keeps one worker for a whole run. It never imports torch itself."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing import Pipe

from flwr.app import Context, Error, Message

from fedsys.runtime.patches import run_supernode

log = logging.getLogger("fedsys")
CLIENT_FAILED = 2  # Flower's error code for a client that raised
SHORTEST_PAUSE, LONGEST_PAUSE = 0.15, 3.0
IDLE_SECONDS = 900
"""A device is never told that a run has ended, so its worker ends after so long a silence."""
COLD_FLAGS = ("--isolation", "--allow-runtime-dependency-installation")
"""These ask for Flower's own processes."""


class Worker:
    """A process that has imported one run's app."""

    def __init__(self, run: int) -> None:
        self.run = run
        self.pipe, its_end = Pipe()
        descriptor = its_end.fileno()
        command = [sys.executable, "-P", "-m", "fedsys.runtime.device.worker", str(descriptor)]
        with its_end:
            self.process = subprocess.Popen(command, pass_fds=[descriptor])

    def serves(self, run: int) -> bool:
        return run == self.run and self.process.poll() is None

    def ask(
        self, bundle: bytes, message: Message, context: Context
    ) -> tuple[Message, Context] | str:
        """The reply and the next context, or why there are none."""
        try:
            self.pipe.send((bundle, message, context))
            answer: tuple[Message, Context] | str = self.pipe.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            hint = " Memory may have run out." if status == -9 else ""
            return f"The device's worker died with status {status}.{hint}"
        return answer

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class Device:
    """Each run gets a new worker, and so its own code. So does the message after a failure."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.last_message = self.last_pause = time.monotonic()

    def answer(self, bundle: bytes, message: Message, context: Context) -> tuple[Message, Context]:
        if self.worker and not self.worker.serves(context.run_id):
            self.end_worker()
        self.worker = self.worker or Worker(context.run_id)
        answer = self.worker.ask(bundle, message, context)
        self.last_message = time.monotonic()
        if isinstance(answer, str):
            log.error("%s", answer)
            self.end_worker()
            return Message(Error(CLIENT_FAILED, answer), reply_to=message), context
        return answer

    def pause(self) -> None:
        """For a tenth of the silence so far: quick in a run, and easy on the server after it.

        A server that is busy takes longer over a poll, and is then left alone for longer too.
        """
        now = time.monotonic()
        silence = now - self.last_message
        poll = now - self.last_pause if self.last_pause > self.last_message else 0
        if silence > IDLE_SECONDS:
            self.end_worker()
        time.sleep(min(max(silence / 10, 5 * poll, SHORTEST_PAUSE), LONGEST_PAUSE))
        self.last_pause = time.monotonic()

    def end_worker(self) -> None:
        if self.worker:
            self.worker.end()
            self.worker = None


def run_device(arguments: Sequence[str]) -> None:
    """It takes the arguments of `flower-supernode`."""
    if any(argument.startswith(COLD_FLAGS) for argument in arguments):
        os.execvp("flower-supernode", ["flower-supernode", *arguments])
    device = Device()
    try:
        run_supernode(arguments, device.answer, device.pause)
    finally:
        device.end_worker()
