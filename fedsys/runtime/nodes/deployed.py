"""Real nodes, which come and go, and may never answer."""

import logging
from collections.abc import Iterator
from typing import Any

from flwr.app import Message

from fedsys.models import Task
from fedsys.round.types import Round
from fedsys.runs.attendance import Attendance
from fedsys.runs.folder import RunFolder
from fedsys.runtime.joining import Known, joined, split
from fedsys.runtime.messages import delivery_messages, evaluate_messages, failure, reason_in
from fedsys.runtime.nodes.delivery import model_files
from fedsys.runtime.nodes.device_scores import pooled_scores
from fedsys.runtime.nodes.discovery import GRACE_SECONDS, Discovery, Waiting, listed
from fedsys.runtime.nodes.grid import GridFleet
from fedsys.runtime.nodes.members import Member
from fedsys.runtime.patches import quicken_transfers
from fedsys.state import State
from fedsys.updates import Reply

log = logging.getLogger("fedsys")
POLL_SECONDS = 0.5


class DeployedFleet(GridFleet):
    """Up to `capacity` clients. A device keeps its number, by its name, if it comes back."""

    folder: RunFolder
    """Where it notes who has answered. Set it before the first round."""

    def __init__(self, discovery: Discovery, capacity: int, task: Task, named: bool) -> None:
        super().__init__(discovery.grid, clients={}, volumes={})
        self.discovery = discovery
        self.settings = discovery.settings
        self.capacity = capacity
        self.task = task
        self.named = named
        self.numbers: dict[str, int] = {}
        self._refused: set[int] = set()

    def gather(self) -> list[int]:
        """The devices that are online, as soon as there are enough of them."""
        waiting = Waiting(POLL_SECONDS)
        while True:
            self.refresh()
            if len(self.clients) >= self.settings.min_replies:
                return list(self.clients.values())
            away = self.numbers.keys() - {self.title(node) for node in self.clients}
            waiting.sleep(f"{self.settings.min_replies} nodes to be online. Away: {listed(away)}")

    def refresh(self) -> None:
        self.discovery.poll()
        present = self.discovery.present()
        for node in self.clients.keys() - present.keys():
            log.warning("%s has gone offline.", self.title(node))
            del self.clients[node]
        for node in sorted(present.keys() - self.clients.keys(), key=self.title):
            self.admit(node, present[node])

    def replies(self, round: Round, clients: list[int]) -> Iterator[tuple[int, Reply]]:
        attendance = Attendance.load(self.folder.path)
        attendance.begin(round.number)
        titles = {client: title for title, client in self.numbers.items()}
        for client, reply in super().replies(round, clients):
            attendee = attendance.of(titles[client], client)
            attendee.asked = round.number
            if not reply.problem:
                attendee.answered = round.number
            yield client, reply
        attendance.save(self.folder.path)

    def send_model(self) -> None:
        """Give the finished run's model to every device that is online, and name those without."""
        self.refresh()
        files = model_files(self.folder)
        answers = self.exchange(delivery_messages(self.folder.path.name, files, list(self.clients)))
        attendance = Attendance.load(self.folder.path)
        for node, client in self.clients.items():
            attendee = attendance.of(self.title(node), client)
            answer = answers.get(client)
            if answer is None or answer.has_error():
                reason = reason_in(answer) if answer else "the SuperLink refused the message"
                log.warning("%s did not take the model: %s", self.title(node), reason)
            else:
                attendee.has_model = True
        attendance.save(self.folder.path)
        holders = {title for title, attendee in attendance.devices.items() if attendee.has_model}
        log.info("The final model is on: %s", listed(holders))
        if lacking := attendance.devices.keys() - holders:
            log.warning(
                "Warning: it is not on: %s. To send it again, start the run with resume=true.",
                listed(lacking),
            )

    def score(self, model: State, classes: int) -> dict[str, Any]:
        messages = evaluate_messages(model, list(self.clients), self.run)
        return pooled_scores(self.exchange(messages), classes)

    def admit(self, node: int, member: Member) -> None:
        next_number = len(self.numbers) if member.name else member.partition or 0
        number = self.numbers.get(member.title, next_number)
        if objection := self.objection(member, number):
            if node not in self._refused:
                log.warning("%s cannot take part: %s", member.title, objection)
            self._refused.add(node)
            return
        self.numbers[member.title] = self.clients[node] = number
        self.volumes[number] = member.examples
        skipped = f", and skipped {member.skipped} (see its log)" if member.skipped else ""
        log.info(
            "%s is client %d. It holds %d images%s.", member.title, number, member.examples, skipped
        )

    def objection(self, member: Member, number: int) -> str | None:
        if bool(member.name) != self.named:
            return "a run has either named devices or numbered partitions, not both."
        if number >= self.capacity or (not self.named and member.partitions != self.capacity):
            return f"the run has {self.capacity} clients (partition.clients, or num-partitions)."
        if number in self.clients.values():
            return "another node that is online has that name."
        if member.task != self.task:
            return f"its data is for {member.task}, and the run is for {self.task}."
        return None if member.examples else "it has no training images."

    def title(self, node: int) -> str:
        return self.discovery.members[node].title

    def deliver(self, messages: list[Message]) -> list[Message]:
        """A reply for each message: an error, where none came in time.

        Only these messages' replies are pulled, so a late one never counts in another round.
        """
        timeout = self.settings.timeout
        waiting = Waiting(POLL_SECONDS)
        known: Known = {}
        contents = [message.content for message in messages]  # `known` goes by their addresses
        for message, content in zip(messages, contents, strict=True):
            message.content = joined(content, known)
            # A device that comes back must not work through the rounds that it has missed.
            message.metadata.ttl = timeout + GRACE_SECONDS
        ids = self.grid.push_messages(messages)
        awaited = {id_: message for id_, message in zip(ids, messages, strict=False) if id_}
        replies = []
        overdue = False
        while awaited and not overdue:
            waiting.sleep(listed(self.title(m.metadata.dst_node_id) for m in awaited.values()))
            # An upload that has stalled holds up a pull, so one more follows the deadline.
            overdue = waiting.seconds >= timeout
            quicken_transfers(patience=timeout - waiting.seconds)
            for reply in self.grid.pull_messages(list(awaited)):
                if asked := awaited.pop(reply.metadata.reply_to_message_id, None):
                    replies.append(_as_answer(reply, to=asked))
        silence = f"no reply within deploy.timeout, {timeout:g} s"
        return replies + [failure(silence, to=message) for message in awaited.values()]


def _as_answer(reply: Message, to: Message) -> Message:
    """In the node's name: an error may come from the SuperLink, in its own."""
    if reply.has_error():
        return Message(reply.error, reply_to=to)
    try:
        return Message(split(reply.content), reply_to=to)
    except ValueError as reason:
        return failure(str(reason), to=to)
