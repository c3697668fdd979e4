"""The nodes of a run, as the round loop sees them."""

from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from fedsys.app.internals import in_flower_simulation
from fedsys.errors import RunError


@dataclass
class Fleet:
    """Simulated nodes: always there, and always answering."""

    grid: Grid
    clients: dict[int, int]
    """The client number of each node that can be asked now. Strategies hold this very dict."""
    volumes: dict[int, int]
    """The images of each client that has joined, by its number."""

    def gather(self) -> bool:
        """Bring `clients` up to date before a round. True if someone has joined."""
        return False

    def exchange(self, messages: list[Message]) -> list[Message]:
        replies = list(self.grid.send_and_receive(messages))
        for reply in replies:
            check_worker(reply)
        return replies


def check_worker(reply: Message) -> None:
    # Code 0 is a dead Ray worker. Flower keeps handing it clients, who would all fail.
    if in_flower_simulation() and reply.has_error() and reply.error.code == 0:
        raise RunError(f"A worker died: {reply.error.reason}\nIf memory ran out, lower `workers`.")
