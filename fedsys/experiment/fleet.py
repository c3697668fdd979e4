"""The clients of a run, as the server sees them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fedsys.experiment.schema import Experiment
from fedsys.parts.layout import Sharing
from fedsys.parts.state import State
from fedsys.runs.memory import Memories, Memory
from fedsys.system.hardware import CPU
from fedsys.system.plugins import project
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply


class RunInfo(NamedTuple):
    """What goes with every message of a run."""

    experiment: str
    """Its config, as JSON."""
    project: str
    """The folder of the user's modules. Only simulated clients read it, and `memory`."""
    memory: str = ""
    """The folder in which clients keep their state."""
    run: int = 0
    checkpoint: int = 0
    """The round to which the server would go back."""


def run_info(
    experiment: Experiment, memory: Path | str = "", run: int = 0, checkpoint: int = 0
) -> RunInfo:
    return RunInfo(json.dumps(experiment.as_config()), str(project()), str(memory), run, checkpoint)


class Fleet(ABC):
    """An engine for the round loop. Simulated clients keep their memory in the run folder."""

    device = CPU
    """Where the server keeps the model and the updates."""
    memory_kind = Memory

    def __init__(self, volumes: dict[int, int]) -> None:
        self.volumes = volumes

    def begin(self, run: RunInfo, sharing: Sharing) -> None:
        """Before the first round. The clients forget what came after the run's checkpoint."""
        self._run = run
        self.sharing = sharing
        self.memories = Memories(Path(run.memory), run.checkpoint, self.memory_kind)

    @property
    def run(self) -> RunInfo:
        return self._run._replace(checkpoint=self.memories.checkpoint)

    def gather(self) -> list[int]:
        return list(self.volumes)

    def train(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        for job in jobs:
            self.memories.use(job.client)
        # Longest first, so that no worker is left alone with a big client at the end.
        return self.deliver_jobs(sorted(jobs, key=lambda job: -self.volumes[job.client]))

    @abstractmethod
    def deliver_jobs(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        """Ask the clients in this order, and give their replies in the order of their numbers."""

    def score(self, model: State) -> dict[str, Any]:
        """The model's metrics on the clients' own held-out samples, which only devices have."""
        return {}
