"""What the server records of its devices, in a run and between runs. It needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock
from pydantic import BaseModel

from fedsys.errors import InputError
from fedsys.system.files import write_atomically

FOLDER = Path("fleet")
"""In the server's folder, which is where its runs work."""
MODELS = FOLDER / "models"
"""A copy of each model that was delivered, to score later ones against."""


class Record(BaseModel):
    """A file of JSON that no result depends on. Until it is written, it has the defaults."""

    file: ClassVar[str]

    @classmethod
    def load(cls, folder: Path = Path()) -> Self:
        path = folder / cls.file
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it: no result needs it.") from None

    def save(self, folder: Path) -> None:
        write_atomically(folder / self.file, self.model_dump_json(indent=2).encode() + b"\n")


class FleetRecord(Record):
    """What the server knows of its devices from one run to the next."""

    file = f"{FOLDER}/record.json"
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
    @contextmanager
    def editing(cls, server: Path = Path()) -> Iterator[Self]:
        """A promotion may come while a run is under way."""
        (server / FOLDER).mkdir(exist_ok=True)
        with FileLock(server / FOLDER / ".lock"):
            record = cls.load(server)
            yield record
            record.save(server)


class Attendee(BaseModel):
    client: int
    asked: int = 0
    """The last round in which it was asked to train, or 0."""
    answered: int = 0
    """The last round in which its reply came in time and was no error, or 0."""
    has_model: bool = False
    """It has said that it holds the final model."""


class Attendance(Record):
    """Which devices took part in a deployed run."""

    file = "devices.json"
    round: int = 0
    devices: dict[str, Attendee] = {}

    def begin(self, round: int) -> None:
        """A resumed run may repeat rounds, or go on from what was its final model."""
        self.round = round
        for attendee in self.devices.values():
            attendee.has_model = False
            if attendee.asked >= round:
                attendee.asked = 0
            if attendee.answered >= round:
                attendee.answered = 0

    def of(self, device: str, client: int) -> Attendee:
        attendee = self.devices.setdefault(device, Attendee(client=client))
        attendee.client = client
        return attendee
