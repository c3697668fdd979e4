"""Clients that are Flower's nodes."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain

from flwr.app import Message
from flwr.serverapp import Grid

from fedsys.errors import RunError
from fedsys.experiment.fleet import Fleet
from fedsys.flower.messages import read_reply
from fedsys.runtime.messages import Member, train_messages
from fedsys.runtime.nodes.frozen import ask_with
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

SIMULATED_TTL = 365 * 86_400
"""In seconds. A simulated round has no deadline, and Flower's messages would last 12 hours."""


class GridFleet(Fleet):
    def __init__(self, grid: Grid, clients: dict[int, int], volumes: dict[int, int]) -> None:
        super().__init__(volumes)
        self.grid = grid
        self.clients = clients
        """The client number of each node that can be asked now."""

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        jobs = sorted(chain(*cohorts), key=lambda job: -self.volumes[job.client])
        nodes = {client: node for node, client in self.clients.items()}
        answers = ask_with(self.sharing, self._ask, list(train_messages(jobs, nodes, self.run)))
        for job in sorted(jobs, key=lambda job: job.client):
            if answer := answers.pop(nodes[job.client], None):
                yield job.client, read_reply(answer, job.uncompressed)

    def _ask(self, messages: list[Message]) -> dict[int, Message]:
        return {m.metadata.src_node_id: m for m in self.deliver(messages)}

    @abstractmethod
    def deliver(self, messages: list[Message]) -> list[Message]: ...


class SimulatedFleet(GridFleet):
    """The nodes of Flower's simulation engine, which are always there and always answer."""

    def __init__(self, grid: Grid, members: dict[int, Member], volumes: dict[int, int]) -> None:
        clients = {node: member.partition or 0 for node, member in members.items()}
        super().__init__(grid, clients, volumes)

    def deliver(self, messages: list[Message]) -> list[Message]:
        """Flower's `send_and_receive` would look for replies only every tenth of a second."""
        for message in messages:
            message.metadata.ttl = SIMULATED_TTL
        awaited = set(self.grid.push_messages(messages))
        replies = []
        started = time.monotonic()
        while awaited:
            time.sleep(min(0.002 + (time.monotonic() - started) / 100, 0.05))
            for reply in self.grid.pull_messages(awaited):
                check_worker(reply)
                awaited.remove(reply.metadata.reply_to_message_id)
                replies.append(reply)
        return replies


def check_worker(reply: Message) -> None:
    """To go on without a simulated client would give another result than the seed's."""
    if reply.has_error():
        reason = (reply.error.reason or "")[-2000:]
        if reply.error.code == 0:  # Flower would keep handing clients to the dead actor
            raise RunError(
                f"A worker died: {reason}\nGo on with --resume. If memory ran out, lower `workers`."
            )
        raise RunError(f"A simulated client failed: {reason}")
