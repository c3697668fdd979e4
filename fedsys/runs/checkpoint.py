"""The server's state after a round. Replacing its one file is what makes a checkpoint count."""

import secrets
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pydantic import PositiveInt

from fedsys.runs.folder import FORMAT, RunFolder, check_format, load_tensors, save_tensors
from fedsys.settings import Settings
from fedsys.state import State

TENSORS = ("model", "strategy")


class Checkpointing(Settings):
    every: PositiveInt = 10
    """Rounds between checkpoints. The last round always has one."""


@dataclass
class Checkpoint:
    data: str
    """The data set's fingerprint."""
    model: State
    strategy: State = field(default_factory=dict)
    """All that the server's parts remember, whichever they are."""
    round: int = 0
    empty_rounds: int = 0
    """The rounds in a row, up to this one, that had too few usable replies."""
    board_bytes: int = 0
    """The length of TensorBoard's file."""
    clients: dict[str, list[int]] | None = None
    """The round and the checksum of each simulated client's state. The first release had none."""
    run: int = field(default_factory=lambda: secrets.randbits(53))
    """Names the run on real devices. Flower's own id is new when a run is resumed."""

    def save(self, folder: RunFolder) -> None:
        tensors = {f"{of}/{name}": t for of in TENSORS for name, t in getattr(self, of).items()}
        rest = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in TENSORS}
        folder.checkpoint.parent.mkdir(exist_ok=True)
        save_tensors(folder.checkpoint, tensors, "checkpoint", {"format": FORMAT} | rest)

    @classmethod
    def load(cls, folder: RunFolder) -> Self | None:
        if not folder.checkpoint.exists():
            return None
        tensors, rest = load_tensors(folder.checkpoint, "checkpoint")
        del check_format(folder.checkpoint, rest)["format"]
        states: dict[str, Any] = {of: {} for of in TENSORS}
        for key, tensor in tensors.items():
            of, _, name = key.partition("/")
            states[of][name] = tensor
        return cls(**states | rest)
