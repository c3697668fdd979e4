"""The server's state after a round. Replacing its one file is what makes a checkpoint count."""

import json
import secrets
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pydantic import PositiveInt

from fedsys.errors import InputError
from fedsys.parts.layout import Roles
from fedsys.parts.settings import Settings
from fedsys.parts.state import State, checksum
from fedsys.runs.folder import FORMAT, RunFolder, check_format, load_tensors, save_tensors

TENSORS = ("model", "strategy")


class Checkpointing(Settings):
    every: PositiveInt = 10
    """Rounds between checkpoints. The last round always has one."""
    allow_edits: bool = False
    """Resume, or keep in a sweep, a run whose plug-ins have been edited since it began."""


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
    roles: Roles = field(default_factory=dict)
    """Of the model's tensors, as the run began. Without any, all travel, as before format 3."""

    def save(self, folder: RunFolder) -> None:
        tensors = {f"{of}/{name}": t for of in TENSORS for name, t in getattr(self, of).items()}
        rest = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in TENSORS}
        rest = {"format": FORMAT} | rest
        rest["checksum"] = checksum(tensors, json.dumps(rest))
        folder.checkpoint.parent.mkdir(exist_ok=True)
        save_tensors(folder.checkpoint, tensors, "checkpoint", rest)

    @classmethod
    def load(cls, folder: RunFolder) -> Self | None:
        if not folder.checkpoint.exists():
            return None
        tensors, rest = load_tensors(folder.checkpoint, "checkpoint")
        if not _is_whole(folder, tensors, rest):
            raise InputError(
                f"{folder.checkpoint} is damaged: its checksum is wrong. Copy it again, or start "
                "anew with another --out."
            )
        rest = {name: value for name, value in rest.items() if name not in ("format", "checksum")}
        states: dict[str, Any] = {of: {} for of in TENSORS}
        for key, tensor in tensors.items():
            of, _, name = key.partition("/")
            states[of][name] = tensor
        return cls(**states | rest)


def _is_whole(folder: RunFolder, tensors: State, rest: dict[str, Any]) -> bool:
    """Before format 3 there was no checksum."""
    if not isinstance(rest.get("format"), int):
        return False
    if check_format(folder.checkpoint, rest)["format"] < 3 and "checksum" not in rest:
        return True
    summed = {name: value for name, value in rest.items() if name != "checksum"}
    return rest.get("checksum") == checksum(tensors, json.dumps(summed))
