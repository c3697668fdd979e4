"""Waits for real nodes' replies, which may never come."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from threading import Thread

from flwr.app import Message
from flwr.serverapp import Grid

from fedsys.runtime.patches import quicken_transfers
from fedsys.system.terminal import log

POLL_SECONDS = 0.5
SECONDS_BETWEEN_NOTES = 20
GRACE_SECONDS = 10
"""A message and its reply outlive their deadline by this much, to be there for the last look."""
Sent = dict[str, int]
"""The node of each message, by the message's id."""


class Waiting:
    """Sleeps between polls, at first briefly and then for `pause`. Now and then it says why."""

    def __init__(self, pause: float) -> None:
        self.pause = pause
        self._started = self._noted = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def sleep(self, for_whom: str | None) -> None:
        if for_whom and time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES:
            self._noted = time.monotonic()
            log.info("Waiting (%d s) for %s", self.seconds, for_whom)
        time.sleep(min(0.1 + self.seconds / 20, self.pause))


def send(grid: Grid, messages: list[Message], timeout: float) -> Sent:
    for message in messages:
        # A device that comes back must not work through the rounds that it has missed.
        message.metadata.ttl = timeout + GRACE_SECONDS
    ids = grid.push_messages(messages)
    return {id_: m.metadata.dst_node_id for id_, m in zip(ids, messages, strict=False) if id_}


def collect(
    grid: Grid, sent: Sent, timeout: float, title: Callable[[int], str] | None = None
) -> dict[int, Message]:
    """The reply of each node that gives one in time. With `title`, it says whom it waits for.

    Only these messages' replies are pulled, so a late one never counts in another round.
    """
    awaited = dict(sent)
    replies = {}
    waiting = Waiting(POLL_SECONDS)
    overdue = False
    while awaited and not overdue:
        waiting.sleep(list_titles(map(title, awaited.values())) if title else None)
        # An upload that has stalled holds up a pull, so one more follows the deadline.
        overdue = waiting.seconds >= timeout
        quicken_transfers(patience=timeout - waiting.seconds)
        for reply in grid.pull_messages(list(awaited)):
            node = awaited.pop(reply.metadata.reply_to_message_id, None)
            # Flower reports an upload that the deadline has cut short as an error.
            if node is not None and not (reply.has_error() and waiting.seconds >= timeout):
                replies[node] = reply
    return replies


def run_aside(wait: Callable[[], dict[int, Message]]) -> Future[dict[int, Message]]:
    """In a thread that holds up neither the rounds nor the end of the run."""
    future: Future[dict[int, Message]] = Future()

    def run() -> None:
        try:
            future.set_result(wait())
        except Exception as error:  # whoever asks for the result gets it
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def list_titles(titles: Iterable[str]) -> str:
    names = sorted(titles)
    return ", ".join(names[:12]) + (", …" if names[12:] else "") or "none"
