"""Trains the clients on threads of this process, with no messages."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import torch

from fedsys.data import Dataset
from fedsys.experiment.fleet import Fleet
from fedsys.experiment.schema import Experiment
from fedsys.experiment.serving import serve
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import HeldMemory
from fedsys.system.hardware import pick_device, thread_pool
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply


class LocalFleet(Fleet):
    """Models and updates stay on the GPU, and what the clients remember stays off the disk.

    A client's exception reaches the caller as it is, for a debugger or a test to see.
    """

    memory_kind = HeldMemory

    def __init__(self, experiment: Experiment, dataset: Dataset, pool: Executor) -> None:
        super().__init__(experiment.volumes(dataset))
        self.device = pick_device(experiment.train.device)
        self.workers = experiment.worker_count()
        self.pool = pool

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        return self.schedule(cohorts, self._start, self.workers)

    def _start(self, cohort: list[Job]) -> Callable[[], list[Reply]]:
        assert self.workspace
        memories = [self.memories.use(job.client) for job in cohort]
        return self.pool.submit(self.workspace.answer, cohort, memories, self.device).result


def run(experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    threads_before = torch.get_num_threads()
    torch.set_num_threads(experiment.train.threads)
    pool = thread_pool(experiment.worker_count(), experiment.train.threads)
    try:
        serve(LocalFleet(experiment, dataset, pool), experiment, dataset, folder)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)
