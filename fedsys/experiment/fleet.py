"""The clients of a run, as the server sees them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from fedsys.evaluation.metrics import score_own_models
from fedsys.evaluation.view import View
from fedsys.experiment.cohorts import form_cohorts
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace
from fedsys.parts.layout import Sharing
from fedsys.privacy.protocol import Peers
from fedsys.privacy.secure_sum import Summands, Terms, simulate
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import Memories, Memory
from fedsys.system.hardware import CPU
from fedsys.system.plugins import project
from fedsys.tasks.base import Tally
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

WAVE = 16
"""The clients whose jobs are started at a time, while those of the wave before are at work."""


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
    simulates = True
    together = 1
    """The most clients that train in one step."""
    sums_securely = False
    """Whether it does so even if the run does not insist."""
    peers: Peers | None = None
    terms: Terms | None = None
    """Those of the run's secure sums, if it has any."""

    def __init__(self, volumes: dict[int, int]) -> None:
        self.volumes = volumes

    def begin(self, run: RunInfo, sharing: Sharing, workspace: Workspace | None) -> None:
        """Before the first round. The clients forget what came after the run's checkpoint.

        The server has a `workspace` if they are simulated.
        """
        self._run = run
        self.sharing = sharing
        self.workspace = workspace
        self.memories = Memories(Path(run.memory), run.checkpoint, self.memory_kind)

    @property
    def run(self) -> RunInfo:
        return self._run._replace(checkpoint=self.memories.checkpoint)

    def gather(self) -> Sequence[int]:
        return range(len(self.volumes))

    def train(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        for job in jobs:
            self.memories.use(job.client)
        replies = self.deliver_jobs(list(form_cohorts(jobs, self.together)))
        if self.terms and self.simulates and jobs:
            return simulate(Summands(jobs[0], self.sharing, self.terms), replies)
        return replies

    def race(self, jobs: list[Job]) -> Iterator[tuple[int, Reply] | None]:
        raise TypeError("Simulated clients have no clock of their own.")

    @abstractmethod
    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        """Give each cohort to one worker. Cohorts and replies are in the order of the clients."""

    def schedule(
        self,
        cohorts: list[list[Job]],
        start: Callable[[list[Job]], Callable[[], list[Reply]]],
        workers: int,
    ) -> Iterator[tuple[int, Reply]]:
        """`start` gives a function that waits for the replies. Few are held at any time."""
        wave = max(WAVE // self.together, 2 * workers)
        started: dict[int, Callable[[], list[Reply]]] = {}
        for place, cohort in enumerate(cohorts):
            if place % wave == 0:
                upcoming = range(place + wave * bool(place), min(place + 2 * wave, len(cohorts)))
                # Longest first, so that no worker is left alone with a big client at the end.
                for other in sorted(upcoming, key=lambda n: -self._count_samples(cohorts[n])):
                    started[other] = start(cohorts[other])
            yield from zip((job.client for job in cohort), started.pop(place)(), strict=True)

    def _count_samples(self, cohort: list[Job]) -> int:
        return sum(self.volumes[job.client] for job in cohort)

    def score(self, experiment: Experiment, folder: RunFolder, view: View) -> None:
        """Each client's own model. The server has simulated clients' files, so it scores them."""
        workspace = self.workspace
        assert view.context and workspace
        model, round = view.context.layout.state, view.context.round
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
