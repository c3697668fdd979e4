"""What the server knows of its devices from one run to the next. It needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel

from fedsys.errors import InputError
from fedsys.system.files import write_atomically

FOLDER = Path("fleet")
"""In the server's folder, which is where its runs work."""
FILE = FOLDER / "record.json"
MODELS = FOLDER / "models"
"""A copy of each model that was delivered, to score later ones against."""


class FleetRecord(BaseModel):
    delivered: dict[str, float] = {}
    """The models that runs have sent out, each with the time at which it was finished."""
    live: dict[str, str] = {}
    """Each device's model, as it last said."""
    warnings: dict[str, dict[str, str]] = {}
    """Those that stand, by device and topic."""

    def newest(self, run: str = "") -> str:
        """Of that run's models, or of all. Empty if there is none."""
        names = [name for name in self.delivered if run in ("", name.rpartition("-")[0])]
        return max(names, key=self.delivered.__getitem__, default="")

    @classmethod
    def load(cls, server: Path = Path()) -> Self:
        if not (server / FILE).exists():
            return cls()
        try:
            return cls.model_validate_json((server / FILE).read_bytes())
        except ValueError:
            raise InputError(f"{server / FILE} is damaged. Delete it: no run needs it.") from None

    @classmethod
    @contextmanager
    def editing(cls, server: Path = Path()) -> Iterator[Self]:
        """A promotion may come while a run is under way."""
        (server / FOLDER).mkdir(exist_ok=True)
        with FileLock(server / FOLDER / ".lock"):
            record = cls.load(server)
            yield record
            write_atomically(server / FILE, record.model_dump_json(indent=2).encode() + b"\n")
