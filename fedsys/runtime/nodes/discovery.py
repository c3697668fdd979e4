"""Finds out which client each of Flower's nodes is. Flower's own node ids are random."""

import time
from collections.abc import Callable

from flwr.app import Message, MessageType
from flwr.serverapp import Grid
from pydantic import ValidationError

from fedsys.experiment.fleet import run_info
from fedsys.experiment.schema import Experiment
from fedsys.runs.devices import FleetRecord
from fedsys.runtime.messages import Member, ask_nodes, read_member, read_refusal
from fedsys.runtime.nodes.waiting import GRACE_SECONDS, Waiting, list_titles
from fedsys.runtime.patches import quicken_transfers
from fedsys.system.terminal import log, printable

ASK_AGAIN_SECONDS = 60
Roster = Callable[[], dict[int, str]]
"""Gives the name of each node whose key is one of a provisioned server's."""


class Discovery:
    """Asks each node once, without blocking. One that fails or is silent is asked again later.

    With a `roster`, a node is who its key says, and no other node is ever sent a message.
    """

    def __init__(self, grid: Grid, experiment: Experiment, roster: Roster | None = None) -> None:
        self.grid = grid
        self.run = run_info(experiment)
        self.settings = experiment.deploy
        self.roster = roster
        self.members: dict[int, Member] = {}
        self.titles: dict[int, str] = {}
        """Of each node that has answered, also if it cannot take part."""
        self.online: set[int] = set()
        self.names: dict[int, str] = {}
        """The roster, as it was last read."""
        self.warnings: dict[tuple[str, str], str] = {}
        self._connected: set[int] = set()
        self._read_roster = 0.0
        self._questions: dict[str, int] = {}
        self._ask_again: dict[int, float] = {}

    def poll(self) -> None:
        now = time.monotonic()
        connected = set(self.grid.get_node_ids())
        if self.roster and (connected != self._connected or now > self._read_roster):
            self.names = self.roster()
            self._connected, self._read_roster = connected, now + ASK_AGAIN_SECONDS
        self.online = connected & self.names.keys() if self.roster else connected
        due = [n for n in self.online - self.members.keys() if self._ask_again.get(n, now) <= now]
        if due:
            questions = ask_nodes(due, MessageType.QUERY, self.run)
            for question in questions:
                question.metadata.ttl = self.settings.timeout + GRACE_SECONDS
            ids = self.grid.push_messages(questions)
            self._questions |= {id_: node for id_, node in zip(ids, due, strict=False) if id_}
            self._ask_again |= dict.fromkeys(due, now + self.settings.timeout)
        quicken_transfers(patience=GRACE_SECONDS)  # not what was left of the last round
        for reply in self.grid.pull_messages(list(self._questions)) if self._questions else ():
            node = self._questions.pop(reply.metadata.reply_to_message_id)
            self._meet(node, reply)
            self._ask_again[node] = now + min(self.settings.timeout, ASK_AGAIN_SECONDS)

    def present(self) -> dict[int, Member]:
        return {node: member for node, member in self.members.items() if node in self.online}

    def wait_for_all(self, devices: int, start_with: int = 0) -> dict[int, Member]:
        """Until every partition, or so many `devices`, are there; or enough, after the timeout.

        With `start_with`, that many nodes will do at once.
        """
        waiting = Waiting(pause=1)
        while True:
            self.poll()
            present = self.present()
            titles = {member.title for member in present.values()}
            expected = next((m.partitions for m in present.values() if not m.name), None) or devices
            if start_with:
                expected = min(start_with, expected)
            enough = len(titles) >= (self.settings.min_replies or 1)
            # A device that has said why it sits out is not waited for.
            heard = titles | {self.titles[node] for node in self.online & self.titles.keys()}
            patient = len(heard) < expected and waiting.seconds <= self.settings.timeout
            if len(titles) >= expected or (enough and not patient):
                return present
            here = f"{expected - len(titles)} more of {expected} nodes. Here: {list_titles(titles)}"
            waiting.sleep(here)

    def hear_everyone(self) -> None:
        """Until each node that is online has answered, or the timeout has passed."""
        waiting = Waiting(pause=1)
        self.poll()
        while silent := self.online - self.titles.keys():
            if waiting.seconds > self.settings.timeout:
                return
            waiting.sleep(list_titles(self.names.get(node, f"node {node}") for node in silent))
            self.poll()

    def warn(self, node: int, topic: str, text: str | None) -> None:
        """Tell the log and `fleet status` what is amiss with a device, or that nothing is now."""
        title = self.titles[node]
        earlier = self.warnings.pop((title, topic), None)
        if text:
            self.warnings[title, topic] = printable(text)
            if printable(text) != earlier:
                log.warning("Warning: %s %s", title, printable(text))
        with FleetRecord.editing() as record:
            record.warnings[title] = {
                about: own for (of, about), own in self.warnings.items() if of == title
            }

    def _meet(self, node: int, reply: Message) -> None:
        problem: str | None
        name, problem = read_refusal(reply) if reply.has_error() else ("", "")
        try:
            member = Member() if problem else Member.model_validate_json(read_member(reply))
        except ValidationError:
            member, problem = Member(), "its introduction makes no sense. Check its --node-config."
        claimed = f"node {node}" if problem else member.title
        self.titles[node] = self.names.get(node) or printable(name) or claimed
        if problem := problem or self._objection(node, member):
            self.warn(node, "joining", f"cannot take part: {problem}")
            return
        self.members[node] = member
        skipped = f"has skipped {member.skipped} file(s), which its own log names."
        self.warn(node, "joining", skipped if member.skipped else None)

    def _objection(self, node: int, member: Member) -> str | None:
        if self.roster and member.name != self.names.get(node):
            return f"it has this device's key, but calls itself {member.title}."
        if self.roster and not member.verifies:
            return "it would run an app that nobody has signed. See `fedsys fleet upgrade`."
        return None
