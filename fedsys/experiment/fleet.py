"""The clients of a run, as the server sees them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedsys.experiment.schema import Experiment
from fedsys.parts.plugins import project
from fedsys.parts.state import State
from fedsys.round.types import Round
from fedsys.runs.memory import Memory
from fedsys.runtime.messages import RunInfo
from fedsys.system.hardware import CPU
from fedsys.updates import Reply
from fedsys.updates.sharing import Sharing


def run_info(
    experiment: Experiment, memory: Path | str = "", run: int = 0, checkpoint: int = 0
) -> RunInfo:
    return RunInfo(json.dumps(experiment.as_config()), str(project()), str(memory), run, checkpoint)


class Fleet(ABC):
    """Simulated clients keep their memory in the run folder, in step with the checkpoints."""

    device = CPU
    """Where the server keeps the model and the updates."""
    memory_kind = Memory
    run: RunInfo
    sharing = Sharing()
    """Which of the model's tensors travel. Set it before the first round."""

    def __init__(self, volumes: dict[int, int]) -> None:
        self.volumes = volumes
        self._asked: set[int] = set()
        self._written: dict[str, list[int]] = {}

    def gather(self) -> list[int]:
        return list(self.volumes)

    def train(self, round: Round) -> Iterator[tuple[int, Reply]]:
        self._asked.update(round.trainees)
        # Longest first, so that no worker is left alone with a big client at the end.
        return self.replies(round, sorted(round.trainees, key=lambda c: -self.volumes[c]))

    @abstractmethod
    def replies(self, round: Round, clients: list[int]) -> Iterator[tuple[int, Reply]]:
        """Ask the clients in this order, and give their replies in the order of their numbers."""

    def score(self, model: State, classes: int) -> dict[str, Any]:
        """The model's metrics on the clients' own held-out images, which only devices have."""
        return {}

    def memory(self, client: int) -> Memory:
        return self.memory_kind(Path(self.run.memory, str(client)), self.run.checkpoint)

    def rewind(self, run: RunInfo) -> None:
        """Begin the run: the clients forget what came after its checkpoint."""
        self.run = run
        for client in self.volumes:
            self.memory(client).settle()
            self._written[str(client)] = self.memory(client).written(run.checkpoint)

    @contextmanager
    def checkpointing(self, number: int) -> Iterator[dict[str, list[int]]]:
        """Inside, the clients' states of both checkpoints are on the disk. After it, the new.

        It yields the round and the checksum of each client's state.
        """
        for client in self._asked:
            self.memory(client).flush()
            self._written[str(client)] = self.memory(client).written(number)
        yield {client: state for client, state in sorted(self._written.items()) if state}
        self.run = self.run._replace(checkpoint=number)
        while self._asked:
            self.memory(self._asked.pop()).settle()
