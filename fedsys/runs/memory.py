"""What a client remembers from round to round, and what the server remembers of it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from zlib import crc32

import torch
from safetensors.torch import load, save

from fedsys.parts.state import State, add_prefix, find_extremes, select
from fedsys.system.files import sync, write_atomically
from fedsys.system.hardware import to_device
from fedsys.system.terminal import log

Written = dict[str, list[int]]
"""For each client, the round and the checksum of its state on the disk."""
MOST_HELD = 128
"""The clients whose states may wait in memory for the next checkpoint. Others write at once."""


class Memory:
    """Named tensors, in a folder that belongs to one client, in a file named after the round.

    Flower's `context.state` dies with its node, and Ray ships it with every message.
    `checkpoint` is the round to which the server would go back.

    For example:

        >>> from pathlib import Path
        >>> memory = Memory(Path("state"))
        >>> memory.keep(1, {"drift": torch.ones(2)})
        >>> memory.recall(2)
        {'drift': tensor([1., 1.])}
    """

    def __init__(self, folder: Path, checkpoint: int = 0) -> None:
        self.folder = folder
        self.checkpoint = checkpoint

    def recall(self, server_round: int) -> State:
        """What the client knew when `server_round` began, even if that round is being repeated."""
        earlier = self._last(server_round - 1)
        return load(self._file(earlier).read_bytes()) if earlier else {}

    def keep(self, server_round: int, state: State) -> None:
        """A state that has diverged is not kept: it would spoil every later round too."""
        if spoilt := _list_diverged(state):
            log.warning(
                "round %d: a client's %s has diverged, so it keeps its earlier state",
                server_round,
                spoilt[0],
            )
        elif state:
            self.store(server_round, state)

    def flush(self) -> None:
        """Make what has been kept since the checkpoint outlast a power cut."""
        last = max(self._rounds(), default=0)
        if last > self.checkpoint:
            sync(self._file(last))

    def written(self, up_to: int) -> list[int]:
        """The round and the checksum of the last state on the disk. Empty if there is none."""
        last = self._last(up_to)
        return [last, crc32(self._file(last).read_bytes())] if last else []

    def settle(self) -> None:
        """Forget all but the state at the checkpoint."""
        self._forget_all_but(self._last(self.checkpoint))

    def store(self, server_round: int, state: State) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        data = save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
        write_atomically(self._file(server_round), data, durably=False)
        self._forget_all_but(
            self._last(self.checkpoint), self._last(server_round - 1), server_round
        )

    def _forget_all_but(self, *kept: int) -> None:
        for other in self._rounds().difference(kept):
            self._file(other).unlink()

    def _last(self, up_to: int) -> int:
        return max((number for number in self._rounds() if number <= up_to), default=0)

    def _rounds(self) -> set[int]:
        return {int(path.stem) for path in self.folder.glob("[0-9]*.safetensors")}

    def _file(self, server_round: int) -> Path:
        return self.folder / f"{server_round}.safetensors"


class HeldMemory(Memory):
    """For a client in its server's process: it writes only when a checkpoint is due."""

    _held: tuple[int, State] | None = None

    def recall(self, server_round: int) -> State:
        if self._held is None:
            return super().recall(server_round)
        return {name: tensor.clone() for name, tensor in self._held[1].items()}

    def store(self, server_round: int, state: State) -> None:
        self._held = server_round, state

    def flush(self) -> None:
        if self._held:
            super().store(*self._held)
            self._held = None
        super().flush()


class NoMemory(Memory):
    """For a trial."""

    def __init__(self) -> None:
        super().__init__(Path())

    def recall(self, server_round: int) -> State:
        return {}

    def store(self, server_round: int, state: State) -> None:
        pass


class LentMemory(Memory):
    """For a client that the server plays itself: it lies among the server's own tensors."""

    def __init__(self, tensors: State, prefix: str) -> None:
        super().__init__(Path())
        self.tensors, self.prefix = tensors, prefix

    def recall(self, server_round: int) -> State:
        return {name: tensor.clone() for name, tensor in select(self.prefix, self.tensors).items()}

    def store(self, server_round: int, state: State) -> None:
        self.tensors |= add_prefix(self.prefix, state)


class Memories:
    """A memory for each client, in step with the server's checkpoints.

    As it is made, they forget what came after round `checkpoint`.
    """

    def __init__(self, folder: Path, checkpoint: int, kind: type[Memory] = Memory) -> None:
        self.folder = folder
        self.checkpoint = checkpoint
        self.kind = kind
        self._used: dict[int, Memory] = {}
        self._written: Written = {}
        for own in folder.glob("[0-9]*"):
            memory = Memory(own, checkpoint)
            memory.settle()
            self._written[own.name] = memory.written(checkpoint)

    def peek(self, client: int) -> Memory:
        """To read from."""
        return self._used.get(client) or Memory(self.folder / str(client), self.checkpoint)

    def use(self, client: int) -> Memory:
        """Only the memories that have been used cost anything at the next checkpoint."""
        kind = self.kind if len(self._used) < MOST_HELD else Memory
        return self._used.setdefault(client, kind(self.folder / str(client), self.checkpoint))

    @contextmanager
    def checkpointing(self, number: int) -> Iterator[Written]:
        """Inside, the states of both checkpoints are on the disk. After it, only the new."""
        for client, memory in self._used.items():
            memory.flush()
            self._written[str(client)] = memory.written(number)
        yield {client: state for client, state in sorted(self._written.items()) if state}
        self.checkpoint = number
        while self._used:
            _, memory = self._used.popitem()
            memory.checkpoint = number
            memory.settle()


class ServerMemories(dict[int, State]):
    """What the server remembers of each client. It holds only those of the latest rounds."""

    def __init__(self, files: Memories, device: torch.device) -> None:
        self.files = files
        self.device = device

    def __missing__(self, client: int) -> State:
        state = self.files.use(client).recall(self.files.checkpoint + 1)
        return self.setdefault(client, to_device(state, self.device))

    def checkpointing(self, number: int) -> AbstractContextManager[Written]:
        while self:
            client, state = self.popitem()
            memory = self.files.use(client)
            if state or memory.written(number):
                memory.store(number, state)
        return self.files.checkpointing(number)


def _list_diverged(state: State) -> list[str]:
    """A plug-in's tensors, which have a prefix, may hold an infinity on purpose, as log(0) is."""
    floats = {name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
    return [
        name
        for name, (low, high) in find_extremes(floats).items()
        if math.isnan(low) or ("/" not in name and math.inf in (-low, high))
    ]
