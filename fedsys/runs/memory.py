"""What a client remembers from round to round."""

import logging
from pathlib import Path
from typing import ClassVar
from zlib import crc32

from safetensors.torch import load, save
from torch import Tensor

from fedsys.parts.state import State
from fedsys.system.files import sync, write_atomically
from fedsys.updates.checks import is_finite

log = logging.getLogger("fedsys")


class Memory:
    """Named tensors, in a folder that belongs to one client, in a file named after the round.

    Flower's `context.state` dies with its node, and Ray ships it with every message.
    `checkpoint` is the round to which the server would go back.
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
        if spoilt := [name for name, tensor in state.items() if _has_diverged(name, tensor)]:
            log.warning(
                "round %d: a client's %s has diverged, so it keeps its earlier state",
                server_round,
                spoilt[0],
            )
        elif state:
            self._store(server_round, state)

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

    def _store(self, server_round: int, state: State) -> None:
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

    held: ClassVar[dict[Path, tuple[int, State]]] = {}

    @classmethod
    def drop(cls, root: Path) -> None:
        """Let go of what the clients under `root` have not written."""
        for folder in [folder for folder in cls.held if folder.parent == root]:
            del cls.held[folder]

    def recall(self, server_round: int) -> State:
        if self.folder not in self.held:
            return super().recall(server_round)
        return {name: tensor.clone() for name, tensor in self.held[self.folder][1].items()}

    def flush(self) -> None:
        if self.folder in self.held:
            super()._store(*self.held.pop(self.folder))
        super().flush()

    def _store(self, server_round: int, state: State) -> None:
        self.held[self.folder] = server_round, state


def _has_diverged(name: str, tensor: Tensor) -> bool:
    """A plug-in's tensors, which have a prefix, may hold an infinity on purpose, as log(0) is."""
    return bool(tensor.isnan().any()) if "/" in name else not is_finite(tensor)
