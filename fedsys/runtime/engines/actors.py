"""Trains the clients on Ray's workers, for a server in this process."""

from collections.abc import Callable, Iterator
from functools import cached_property

import torch

from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.experiment.capacity import check_gpu_share
from fedsys.experiment.fleet import Fleet, RunInfo
from fedsys.experiment.schema import Experiment
from fedsys.experiment.serving import serve
from fedsys.experiment.workspace import Workspace
from fedsys.parts.layout import Sharing
from fedsys.runs.folder import RunFolder
from fedsys.runtime.engines.ray import RayProcess
from fedsys.runtime.parcels import Parcel, find_common, pack, pack_jobs, unpack_replies
from fedsys.system.quota import cores, fit_on_gpu, gpu_share, memory
from fedsys.system.terminal import log
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

SAFE_BYTES = 10**9
"""Far more than a worker holds before it has any work."""


class Workers:
    """The server's end of the pool."""

    def __init__(self, pool: RayProcess, on_cluster: bool) -> None:
        self.pool = pool
        self.on_cluster = on_cluster

    def hire(self, experiment: Experiment, is_checked: bool) -> int:
        """Returns their number. Until the run's memory `is_checked`, only as many as surely fit."""
        most = experiment.clients_per_round()
        if self.on_cluster:
            count, share = plan_cluster(experiment, self._hosts)
            self.pool.send(("hire", min(count, most), experiment.train.threads, share))
            return min(count, most)
        check_gpu_share(experiment)
        count = min(experiment.worker_count(), most)
        count = count if is_checked else min(count, cores(), memory() // SAFE_BYTES)
        self.pool.send(("hire", count, 0, 0))  # our own Ray has no one else to keep cores from
        return count

    @cached_property
    def _hosts(self) -> list[tuple[float, float]]:
        return self.pool.receive()["hosts"]


def plan_cluster(experiment: Experiment, hosts: list[tuple[float, float]]) -> tuple[int, float]:
    """The workers that fit, and each one's share of a GPU. A host has cores and GPUs."""
    gpus, threads = int(sum(own for _, own in hosts)), experiment.train.threads
    check_gpu_share(experiment, gpus)
    share = experiment.gpus_per_worker or 0
    if experiment.count_gpus() and not share:
        if not gpus:
            raise InputError(
                "This machine has a GPU, and Ray counts none in the cluster. Start its hosts with "
                "`ray start --num-gpus=N`, or set train.device=cpu."
            )
        share = gpu_share(min(experiment.workers or gpus, experiment.clients_per_round()), gpus)
    count = sum(
        int(min(cpus // threads, own * fit_on_gpu(share) if share else cpus)) for cpus, own in hosts
    )
    if not count:
        raise InputError(
            f"No host of the cluster has the {threads} core(s){' and the GPU' * bool(share)} that "
            "a worker needs. Lower train.threads, or add a host."
        )
    return min(count, experiment.workers or count), share


class RayFleet(Fleet):
    """Clients that are not drawn are nothing to Ray."""

    def __init__(
        self, workers: Workers, experiment: Experiment, dataset: Dataset, folder: RunFolder
    ) -> None:
        super().__init__(experiment.volumes(dataset))
        self.pool = workers.pool
        self.pool.folder = folder.path
        self.workers = workers.hire(experiment, is_checked=True)
        self.gpus = 0 if workers.on_cluster else experiment.count_gpus()
        self._answers: dict[int, Parcel] = {}
        """By the first client of their cohort."""

    def begin(self, run: RunInfo, sharing: Sharing, workspace: Workspace | None) -> None:
        super().begin(run, sharing, workspace)
        start = pack([run, sharing.roles], [sharing.frozen])
        self.pool.send(("begin", self.pool.folder, start, self.gpus))

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        common = find_common(cohorts)
        self.pool.send(("open_round", pack(self.run.checkpoint, [common])))

        def start(cohort: list[Job]) -> Callable[[], list[Reply]]:
            client, samples = cohort[0].client, self._count_samples(cohort)
            self.pool.send(("train", client, samples, pack_jobs(cohort, common)))
            return lambda: self._wait(client)

        return self.schedule(cohorts, start, self.workers)

    def _wait(self, client: int) -> list[Reply]:
        while client not in self._answers:
            report = self.pool.receive()
            if "note" in report:
                log.info("%s", report["note"])
            self._answers |= report.get("answers", {})
        return unpack_replies(self._answers.pop(client))


def run(workers: Workers, experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    threads_before = torch.get_num_threads()
    torch.set_num_threads(experiment.train.threads)  # as in process: a sum's last bits follow it
    try:
        serve(RayFleet(workers, experiment, dataset, folder), experiment, dataset, folder)
    finally:
        torch.set_num_threads(threads_before)
