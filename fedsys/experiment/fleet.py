"""The clients of a run, as the server sees them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from fedsys.evaluation.metrics import score_own_models
from fedsys.evaluation.view import View
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace
from fedsys.parts.layout import Sharing
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import Memories, Memory
from fedsys.system.hardware import CPU
from fedsys.system.plugins import project
from fedsys.tasks.base import Tally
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
        self._workspace: Workspace | None = None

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

    def score(self, experiment: Experiment, folder: RunFolder, view: View) -> None:
        """Each client's own model. The server has simulated clients' files, so it scores them."""
        assert view.context
        model, round = view.context.layout.state, view.context.round
        workspace = self._workspace = self._workspace or Workspace(experiment, view.dataset, True)
        workspace.sharing = self.sharing
        writing = Lock()  # a folder has one partial file at a time

        def score_one(client: int) -> Tally | None:
            tally, own = workspace.score_own(client, self.memories.peek(client), model, round)
            if view.is_last and experiment.is_personal:
                with writing:
                    folder.save_own(round, client, own)
            return tally

        tallies = dict(enumerate(view.pool.map(score_one, range(len(self.volumes)))))
        honest = tallies.keys() - experiment.list_attackers()
        view.metrics |= score_own_models(
            view.objective, {c: t for c in sorted(honest) if (t := tallies[c])}
        )
