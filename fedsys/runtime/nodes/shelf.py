"""The finished models that a machine holds, and which of them is live. It needs no torch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from fedsys.errors import InputError
from fedsys.runs.devices import Record
from fedsys.system.files import flush_folder, sync, write_atomically
from fedsys.watching import ONNX

FILES = ("config.yaml", "model.safetensors", "summary.json")
LATEST = "latest"
NAME = r"[A-Za-z0-9_-]{0,60}-[0-9a-f]{8}"
"""A model's: its run's, and a digest of its files."""


class History(Record):
    file = "history.json"
    earlier: list[str] = Field([])
    """The models that were live before this one, oldest first."""
    withdrawn: set[str] = Field(set())
    """Those that were rolled back. Only the operator makes one live again."""


@dataclass(frozen=True)
class Shelf:
    """A folder for each model. Whenever the power fails, the link `latest` is to a whole one."""

    path: Path

    def add(
        self, run: str, files: Mapping[str, bytes], amend: Callable[[Path], None] | None = None
    ) -> str:
        """Returns the model's name, which amending it does not change. Earlier ones stay."""
        digest = sha256(b"".join(files[file] for file in FILES)).hexdigest()[:8]
        name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', run)[:60]}-{digest}"
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=self.path) as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            for file in FILES:
                (folder / file).write_bytes(files[file])
                sync(folder / file)
            if not self.holds(name):
                if amend:
                    amend(folder)
                folder.rename(self.path / name)
        flush_folder(self.path)
        # It follows from the other files, so it has no part in the name, and can come later.
        if ONNX in files and not (self.path / name / ONNX).exists():
            write_atomically(self.path / name / ONNX, files[ONNX])
        return name

    def holds(self, name: str) -> bool:
        return bool(re.fullmatch(NAME, name)) and (self.path / name).is_dir()

    @property
    def live(self) -> str:
        """Empty if there is none."""
        link = self.path / LATEST
        return link.resolve().name if link.exists() else ""

    @property
    def history(self) -> History:
        return History.load(self.path)

    def promote(self, name: str) -> None:
        if not self.holds(name):
            raise InputError(f"It does not hold {name}. Start its run with resume=true to send it.")
        if self.live not in ("", name):
            history = self.history
            history.earlier.append(self.live)
            history.withdrawn.discard(name)
            history.save(self.path)
        self._turn_to(name)

    def roll_back(self) -> None:
        history = self.history
        earlier = [name for name in history.earlier if self.holds(name)]
        while earlier and earlier[-1] == self.live:  # the power failed in an earlier switch
            earlier.pop()
        if not earlier:
            raise InputError("It knows of no model that was live before this one.")
        History(earlier=earlier, withdrawn=history.withdrawn | {self.live}).save(self.path)
        self._turn_to(earlier[-1])

    def _turn_to(self, name: str) -> None:
        with TemporaryDirectory(prefix=".partial-", dir=self.path) as scratch:
            Path(scratch, LATEST).symlink_to(name)
            Path(scratch, LATEST).replace(self.path / LATEST)
        flush_folder(self.path)
