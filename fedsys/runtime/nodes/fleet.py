"""The nodes of a run, as the round loop sees them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from flwr.app import Message
from flwr.serverapp import Grid

from clients import Memory
from fedsys.errors import RunError
from fedsys.runtime.patches import in_flower_simulation


class Fleet:
    """Simulated nodes: always there, always answering, and with their memory in the run folder."""

    device = torch.device("cpu")
    """Where the arrays of their messages are."""
    memory = Memory

    def __init__(self, grid: Grid, clients: dict[int, int], volumes: dict[int, int]) -> None:
        self.grid = grid
        self.clients = clients
        """The client number of each node that can be asked now. Strategies hold this very dict."""
        self.volumes = volumes
        """The images of each client that has joined, by its number."""
        self._asked: set[int] = set()

    def gather(self) -> bool:
        """Bring `clients` up to date before a round. True if someone has joined."""
        return False

    def exchange(self, messages: list[Message]) -> list[Message]:
        """Longest first, so that no worker is left alone with a big client at the end."""
        self._asked |= {self._client(message) for message in messages}
        return self.deliver(sorted(messages, key=lambda m: -self.volumes[self._client(m)]))

    def deliver(self, messages: list[Message]) -> list[Message]:
        """Flower's `send_and_receive` would look for replies only every tenth of a second."""
        awaited, replies, started = set(self.grid.push_messages(messages)), [], time.monotonic()
        while awaited:
            time.sleep(min(0.002 + (time.monotonic() - started) / 100, 0.05))
            for reply in self.grid.pull_messages(awaited):
                check_worker(reply)
                awaited.remove(reply.metadata.reply_to_message_id)
                replies.append(reply)
        return replies

    def rewind(self, root: Path, checkpoint: int) -> None:
        """Have the clients forget what came after the checkpoint."""
        for number in self.volumes:
            self.memory(root / str(number), checkpoint).settle()

    @contextmanager
    def checkpointing(self, root: Path, old: int, new: int) -> Iterator[None]:
        """Inside, the clients' states of both rounds are on the disk. After it, only the new."""
        for number in self._asked:
            self.memory(root / str(number), old).flush()
        yield
        while self._asked:
            self.memory(root / str(self._asked.pop()), new).settle()

    def _client(self, message: Message) -> int:
        return self.clients[message.metadata.dst_node_id]


def check_worker(reply: Message) -> None:
    """To go on without a simulated client would give another result than the seed's."""
    if in_flower_simulation() and reply.has_error():
        reason = (reply.error.reason or "")[-2000:]
        if reply.error.code == 0:  # Flower would keep handing clients to the dead actor
            raise RunError(
                f"A worker died: {reason}\nGo on with --resume. If memory ran out, lower `workers`."
            )
        raise RunError(f"A simulated client failed: {reason}")
