"""Which devices took part in a deployed run. It needs no torch, so that a status is quick."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fedsys.errors import InputError
from fedsys.system.files import write_atomically

FILE = "devices.json"


class Attendee(BaseModel):
    client: int
    asked: int = 0
    """The last round in which it was asked to train, or 0."""
    answered: int = 0
    """The last round in which its reply came in time and was no error, or 0."""
    has_model: bool = False
    """It has said that it holds the final model."""


class Attendance(BaseModel):
    round: int = 0
    devices: dict[str, Attendee] = {}

    @classmethod
    def load(cls, run: Path) -> Self:
        if not (run / FILE).exists():
            return cls()
        try:
            return cls.model_validate_json((run / FILE).read_bytes())
        except ValueError:
            raise InputError(f"{run / FILE} is damaged. Delete it: no result needs it.") from None

    def save(self, run: Path) -> None:
        write_atomically(run / FILE, self.model_dump_json(indent=2).encode() + b"\n")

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
