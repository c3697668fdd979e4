"""Calls the ClientApp directly, on threads of this process."""

from collections.abc import Iterable
from concurrent.futures import Executor, Future, wait
from typing import Any
from uuid import uuid4

import torch
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from fedsys.app import client
from fedsys.config.experiment import Experiment
from fedsys.data import Dataset
from fedsys.hardware import pick_device, thread_pool
from fedsys.runs.folder import RunFolder
from fedsys.runtime.nodes.fleet import Fleet
from fedsys.runtime.nodes.node import workspace_of
from fedsys.runtime.patches import allow_messages
from fedsys.runtime.serving import run_rounds
from fedsys.training.memory import HeldMemory

FIRST_NODE = 2  # Flower's server is node 1


class LocalGrid(Grid):
    """A client's exception reaches the caller as it is, for a debugger or a test to see."""

    def __init__(self, app: ClientApp, nodes: int, pool: Executor) -> None:
        allow_messages()
        self.app, self.pool = app, pool
        self.clients = {FIRST_NODE + number: number for number in range(nodes)}
        shared = {"num-partitions": nodes, "inprocess": True}
        self._contexts = {
            node: Context(1, node, {"partition-id": number, **shared}, RecordDict(), {})
            for node, number in self.clients.items()
        }
        self._pending: dict[str, Future[Message]] = {}

    def get_node_ids(self) -> Iterable[int]:
        return list(self.clients)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {
            uuid4().hex: self.pool.submit(self.app, m, self._contexts[m.metadata.dst_node_id])
            for m in messages
        }
        self._pending |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._pending.pop(id_).result() for id_ in message_ids if self._pending[id_].done()]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        ids = list(self.push_messages(messages))
        wait([self._pending[id_] for id_ in ids], timeout)
        return self.pull_messages(ids)

    def _no_superlink(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The inprocess engine has no SuperLink.")

    set_run = create_message = _no_superlink
    run = property(_no_superlink)


class LocalFleet(Fleet):
    """Models and updates stay on the GPU, and what the clients remember stays off the disk."""

    memory = HeldMemory

    def deliver(self, messages: list[Message]) -> list[Message]:
        return list(self.grid.send_and_receive(messages))


def run(experiment: Experiment, dataset: Dataset, folder: RunFolder) -> None:
    threads_before = torch.get_num_threads()
    torch.set_num_threads(experiment.train.threads)
    pool = thread_pool(experiment.worker_count(), experiment.train.threads)
    try:
        grid = LocalGrid(client.app, experiment.partition.clients, pool)
        fleet = LocalFleet(grid, grid.clients, experiment.volumes(dataset))
        fleet.device = pick_device(experiment.train.device)
        run_rounds(fleet, experiment, dataset, folder)
    finally:
        pool.shutdown(cancel_futures=True)
        workspace_of.cache_clear()
        HeldMemory.drop(folder.clients)
        torch.set_num_threads(threads_before)
