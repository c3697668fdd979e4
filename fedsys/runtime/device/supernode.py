"""A SuperNode that runs only what is signed, and keeps one worker for a whole run.

It never imports torch itself.
"""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from threading import Timer
from typing import Any

import psutil
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from flwr.app import Context, Error, Message

from fedsys.errors import InputError
from fedsys.runtime.device.clock import ServerClock
from fedsys.runtime.patches import CLIENT_FAILED
from fedsys.runtime.patches.supernode import (
    answer_in_node,
    guard_runs,
    keep_time,
    run_supernode,
    watch_answers,
)
from fedsys.runtime.signatures import CAP, VERIFIED, verify
from fedsys.system.terminal import log

SHORTEST_PAUSE, LONGEST_PAUSE = 0.15, 3.0
IDLE_SECONDS = 900
"""A device is never told that a run has ended, so its worker ends after so long a silence."""
WORKER = "fedsys.runtime.device.worker"
COLD_FLAGS = ("--isolation", "--allow-runtime-dependency-installation")
"""These ask for Flower's own processes."""


class Watchdog:
    """Ends an app that is still at a message when that expires.

    The next one starts cold, and may only be slow, so it gets twice as long, up to eight times.
    """

    def __init__(self) -> None:
        self.strikes = 0

    @contextmanager
    def watching(self, ttl: float) -> Iterator[None]:
        strikes = self.strikes
        seconds = ttl * 2 ** min(strikes, 3)
        timer = Timer(seconds, self._strike, [seconds])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if self.strikes == strikes:
                self.strikes = 0

    def _strike(self, seconds: float) -> None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if any(word.endswith((WORKER, "flwr-clientapp")) for word in process.cmdline()):
                    self.strikes += 1
                    log.error("The worker has not answered in %.0f s, so it is restarted.", seconds)
                    process.kill()


class Worker:
    """A process that has imported one run's app."""

    def __init__(self, run: int) -> None:
        self.run = run
        self.pipe, its_end = Pipe()
        descriptor = its_end.fileno()
        command = [sys.executable, "-P", "-m", WORKER, str(descriptor)]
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
        self.watchdog = Watchdog()
        self.last_message = self.last_pause = time.monotonic()

    def answer(self, bundle: bytes, message: Message, context: Context) -> tuple[Message, Context]:
        if self.worker and not self.worker.serves(context.run_id):
            self.end_worker()
        self.worker = self.worker or Worker(context.run_id)
        with self.watchdog.watching(message.metadata.ttl):
            answer = self.worker.ask(bundle, message, context)
        if isinstance(answer, str) and self.watchdog.strikes:
            answer = "The device's worker hung, or is too slow for deploy.timeout."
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


def refuse_cap() -> None:
    if CAP.exists():
        raise InputError(
            f"Flower's own processes would run the code that comes with a run, which {CAP} could "
            f"not bind. Start the device without {' and '.join(COLD_FLAGS)}."
        )


def approve(
    key: Ed25519PublicKey, is_cold: bool, bundle: bytes, config: dict[str, Any]
) -> dict[str, Any]:
    if is_cold:
        refuse_cap()
    verify(key, bundle, config)
    return {VERIFIED: True}


def run_device(arguments: Sequence[str], key: Ed25519PublicKey | None) -> None:
    """It takes the arguments of `flower-supernode`, and runs only what the `key` has signed."""
    is_cold = any(argument.startswith(COLD_FLAGS) for argument in arguments)
    if is_cold:
        refuse_cap()
    if key:
        guard_runs(partial(approve, key, is_cold))
    clock = ServerClock()
    keep_time(clock.follow, clock.now)
    device = Device()
    if is_cold:
        watch_answers(device.watchdog.watching)
    else:
        answer_in_node(device.answer, device.pause)
        arguments = [*arguments, "--isolation", "process"]
    try:
        run_supernode(arguments)
    finally:
        device.end_worker()
