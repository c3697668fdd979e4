"""What a node says of itself."""

from pydantic import Field, NonNegativeInt, field_validator

from fedsys.models import Task
from fedsys.parts.settings import Settings
from fedsys.updates.checks import MAX_EXAMPLES

MAX_CHANNELS = 65_536
"""Of a time series."""


class Member(Settings):
    """A device with a name and data of its own, or a numbered part of the experiment's data."""

    name: str = Field("", pattern=r"^[^\x00-\x1f\x7f]{0,200}$")
    partition: NonNegativeInt | None = None
    partitions: int | None = Field(None, ge=1, le=100_000)
    examples: int = Field(0, ge=0, le=MAX_EXAMPLES)
    skipped: NonNegativeInt = 0
    task: Task | None = None
    verifies: bool = False
    """Whether its SuperNode has checked the run's signature."""

    @field_validator("task")
    @classmethod
    def _could_be_built(cls, task: Task | None) -> Task | None:
        if task is None:
            return None
        has_a_shape = min(task) >= 0 and task.channels and (task.side or task.frames)
        fits = max(task[1:]) <= 1024 and task.channels <= (1024 if task.side else MAX_CHANNELS)
        if not (has_a_shape and task.classes and fits):
            raise ValueError("no network fits it")
        return task

    @property
    def title(self) -> str:
        return self.name or f"partition {self.partition}"
