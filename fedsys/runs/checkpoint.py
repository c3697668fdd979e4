"""The server's state after a round. Replacing its one file is what makes a checkpoint count."""

import json
import secrets
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pydantic import PositiveInt

from fedsys.errors import InputError
from fedsys.parts.layout import Roles
from fedsys.parts.settings import Settings
from fedsys.parts.state import State, checksum, select
from fedsys.runs.folder import FORMAT, RunFolder, check_format, save_tensors
from fedsys.runs.memory import Written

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
    clients: Written = field(default_factory=dict)
    """The files of what simulated clients remember."""
    by_client: Written = field(default_factory=dict)
    """The files of what the server remembers of each client."""
    run: int = field(default_factory=lambda: secrets.randbits(53))
    """Names the run on real devices. Flower's own id is new when a run is resumed."""
    roles: Roles = field(default_factory=dict)
    """Of the model's tensors, as the run began. Without any, all travel."""
    unwritten: dict[int, State] = field(default_factory=dict, init=False)
    """What the server remembers of each client and has no file of yet. It is not saved here."""

    def save(self, folder: RunFolder) -> None:
        tensors = {f"{of}/{name}": t for of in TENSORS for name, t in getattr(self, of).items()}
        rest = {
            f.name: getattr(self, f.name) for f in fields(self) if f.init and f.name not in TENSORS
        }
        rest = {"format": FORMAT} | rest
        rest["checksum"] = checksum(tensors, json.dumps(rest))
        folder.checkpoint.parent.mkdir(exist_ok=True)
        save_tensors(folder.checkpoint, tensors, "checkpoint", rest)

    @classmethod
    def read(cls, folder: RunFolder, tensors: State, rest: dict[str, Any]) -> Self:
        """From the tensors and the other fields of the folder's file."""
        summed = {name: value for name, value in rest.items() if name != "checksum"}
        if isinstance(rest.get("format"), int):
            check_format(folder.checkpoint, rest)
        if rest.get("checksum") != checksum(tensors, json.dumps(summed)):
            raise InputError(
                f"{folder.checkpoint} is damaged: its checksum is wrong. Copy it again, or start "
                "anew with another --out."
            )
        del summed["format"]
        return cls(model=select("model/", tensors), strategy=select("strategy/", tensors), **summed)
