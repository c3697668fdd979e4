"""Real nodes, which come and go, and may never answer."""

import logging
from typing import Any

from flwr.app import Message

from fedsys.models import Task
from fedsys.runtime.messages import evaluate_messages, failure
from fedsys.runtime.nodes.device_scores import pooled_scores
from fedsys.runtime.nodes.discovery import Discovery, Waiting, listed
from fedsys.runtime.nodes.grid import GridFleet
from fedsys.runtime.nodes.members import Member
from fedsys.state import State

log = logging.getLogger("fedsys")
POLL_SECONDS = 0.5


class DeployedFleet(GridFleet):
    """Up to `capacity` clients. A device keeps its number, by its name, if it comes back."""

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
            self.discovery.poll()
            present = self.discovery.present()
            for node in self.clients.keys() - present.keys():
                log.warning("%s has gone offline.", self.title(node))
                del self.clients[node]
            for node in sorted(present.keys() - self.clients.keys(), key=self.title):
                self.admit(node, present[node])
            if len(self.clients) >= self.settings.min_replies:
                return list(self.clients.values())
            away = self.numbers.keys() - {self.title(node) for node in self.clients}
            waiting.sleep(f"{self.settings.min_replies} nodes to be online. Away: {listed(away)}")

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
        ids = self.grid.push_messages(messages)
        awaited = {id_: message for id_, message in zip(ids, messages, strict=False) if id_}
        replies, waiting = [], Waiting(POLL_SECONDS)
        while awaited and waiting.seconds < self.settings.timeout:
            waiting.sleep(listed(self.title(m.metadata.dst_node_id) for m in awaited.values()))
            for reply in self.grid.pull_messages(list(awaited)):
                if message := awaited.pop(reply.metadata.reply_to_message_id, None):
                    # An error may come from the SuperLink, in its own name and not the node's.
                    answer = reply.error if reply.has_error() else reply.content
                    replies.append(Message(answer, reply_to=message))
        silence = f"no reply within deploy.timeout, {self.settings.timeout:g} s"
        return replies + [failure(silence, to=message) for message in awaited.values()]
