"""Finds out which client each of Flower's nodes is. Flower's own node ids are random."""

import logging
import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid
from pydantic import ValidationError

from fedsys.config.experiment import Experiment
from fedsys.runtime.messages import member_in, query_message, reason_in
from fedsys.runtime.nodes.fleet import run_info
from fedsys.runtime.nodes.grid import check_worker
from fedsys.runtime.nodes.members import Member
from fedsys.runtime.patches import quicken_transfers

log = logging.getLogger("fedsys")
SECONDS_BETWEEN_NOTES = 20
GRACE_SECONDS = 10
"""A message and its reply outlive their deadline by this much, to be there for the last look."""


class Waiting:
    """Sleeps between polls, at first briefly and then for `pause`. Now and then it says why."""

    def __init__(self, pause: float) -> None:
        self.pause = pause
        self._started = self._noted = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def sleep(self, for_whom: str) -> None:
        if time.monotonic() - self._noted > SECONDS_BETWEEN_NOTES:
            self._noted = time.monotonic()
            log.info("Waiting (%d s) for %s", self.seconds, for_whom)
        time.sleep(min(0.1 + self.seconds / 20, self.pause))


class Discovery:
    """Asks each node once, without blocking. One that fails or is silent is asked again later."""

    def __init__(self, grid: Grid, experiment: Experiment, simulated: bool) -> None:
        self.grid = grid
        self.run = run_info(experiment)
        self.settings = experiment.deploy
        self.simulated = simulated
        self.members: dict[int, Member] = {}
        self.online: set[int] = set()
        self._questions: dict[str, int] = {}
        self._ask_again: dict[int, float] = {}

    def poll(self) -> None:
        now = time.monotonic()
        self.online = set(self.grid.get_node_ids())
        due = [n for n in self.online - self.members.keys() if self._ask_again.get(n, now) <= now]
        if due:
            questions = [query_message(node, self.run) for node in due]
            for question in () if self.simulated else questions:
                question.metadata.ttl = self.settings.timeout + GRACE_SECONDS
            ids = self.grid.push_messages(questions)
            self._questions |= {id_: node for id_, node in zip(ids, due, strict=False) if id_}
            self._ask_again |= dict.fromkeys(due, now + self.settings.timeout)
        if not self.simulated:
            quicken_transfers(patience=GRACE_SECONDS)  # not what was left of the last round
        for reply in self.grid.pull_messages(list(self._questions)) if self._questions else ():
            node = self._questions.pop(reply.metadata.reply_to_message_id)
            if self.simulated:
                check_worker(reply)
            try:
                self.members[node] = _member_in(reply)
            except ValueError as reason:
                log.warning("Node %d cannot take part: %s", node, reason)
                self._ask_again[node] = now + min(self.settings.timeout, 3 * SECONDS_BETWEEN_NOTES)

    def present(self) -> dict[int, Member]:
        return {node: member for node, member in self.members.items() if node in self.online}

    def wait_for_all(self, devices: int, start_with: int = 0) -> dict[int, Member]:
        """Until every partition, or so many `devices`, are there; or enough, after the timeout.

        With `start_with`, that many real nodes will do at once.
        """
        waiting = Waiting(pause=0.1 if self.simulated else 1)
        while True:
            self.poll()
            present = self.present()
            titles = {member.title for member in present.values()}
            expected = next((m.partitions for m in present.values() if not m.name), None) or devices
            if start_with and not self.simulated:
                expected = min(start_with, expected)
            enough = not self.simulated and len(titles) >= self.settings.min_replies
            if len(titles) >= expected or (enough and waiting.seconds > self.settings.timeout):
                return present
            here = f"{expected - len(titles)} more of {expected} nodes. Here: {listed(titles)}"
            waiting.sleep("Ray to start" if self.simulated else here)


def listed(titles: Iterable[str]) -> str:
    names = sorted(titles)
    return ", ".join(names[:12]) + (", …" if names[12:] else "") or "none"


def _member_in(reply: Message) -> Member:
    if reply.has_error():
        raise ValueError(reason_in(reply))
    try:
        return Member.model_validate_json(member_in(reply))
    except ValidationError:
        raise ValueError("its introduction makes no sense. Check its --node-config.") from None
