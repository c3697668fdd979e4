"""What the server records of its devices, in a run and between runs. It needs no torch."""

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
RECORD = FOLDER / "record.json"
MODELS = FOLDER / "models"
"""A copy of each model that was delivered, to score later ones against."""
ATTENDANCE = "devices.json"
"""In a run's folder."""


class FleetRecord(BaseModel):
    """What the server knows of its devices from one run to the next."""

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
        if not (server / RECORD).exists():
            return cls()
        try:
            return cls.model_validate_json((server / RECORD).read_bytes())
        except ValueError:
            raise InputError(f"{server / RECORD} is damaged. Delete it: no run needs it.") from None

    @classmethod
    @contextmanager
    def editing(cls, server: Path = Path()) -> Iterator[Self]:
        """A promotion may come while a run is under way."""
        (server / FOLDER).mkdir(exist_ok=True)
        with FileLock(server / FOLDER / ".lock"):
            record = cls.load(server)
            yield record
            write_atomically(server / RECORD, record.model_dump_json(indent=2).encode() + b"\n")


class Attendee(BaseModel):
    client: int
    asked: int = 0
    """The last round in which it was asked to train, or 0."""
    answered: int = 0
    """The last round in which its reply came in time and was no error, or 0."""
    has_model: bool = False
    """It has said that it holds the final model."""


class Attendance(BaseModel):
    """Which devices took part in a deployed run."""

    round: int = 0
    devices: dict[str, Attendee] = {}

    @classmethod
    def load(cls, run: Path) -> Self:
        if not (run / ATTENDANCE).exists():
            return cls()
        try:
            return cls.model_validate_json((run / ATTENDANCE).read_bytes())
        except ValueError:
            raise InputError(
                f"{run / ATTENDANCE} is damaged. Delete it: no result needs it."
            ) from None

    def save(self, run: Path) -> None:
        write_atomically(run / ATTENDANCE, self.model_dump_json(indent=2).encode() + b"\n")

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
