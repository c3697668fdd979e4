"""The process that starts Ray, and hands the server's parcels to whichever worker is free.

It reads no parcel and imports no torch, so Ray is up by the time that the server has its imports.
The server's own process never meets Ray, which would take over its signals and its exit.
"""

import gc
import os
import traceback
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from threading import Condition, Event, Thread
from typing import Any

from fedsys.runtime.engines.ray import Parent, print_into
from fedsys.runtime.patches import keep_ray_private, lighten_ray
from fedsys.system.imports import pause_collection
from fedsys.system.quota import cores

SECONDS_BETWEEN_NOTES = 20


class Worker:
    """Ray's actor. It gives an error as text, since the pool could not import the error's class."""

    def __init__(self) -> None:
        with pause_collection():
            self.module = import_module("fedsys.runtime.engines.worker")
            gc.freeze()
        self.common = None

    def begin(self, folder: Path, start: Any, gpu: int | None) -> str | None:
        print_into(folder)
        try:
            self.trainer = self.module.Trainer(start, gpu)
        except Exception as error:
            return _describe(error)
        return None

    def answer(self, common: list[Any], parcels: list[Any]) -> list[Any] | str:
        """Ray does not fetch what lies in a list, so a worker takes `common` once in a round."""
        import ray

        try:
            if common[0] != self.common:
                self.common = common[0]
                self.trainer.open_round(ray.get(common[0]))
            return [self.trainer.answer(parcel) for parcel in parcels]
        except Exception as error:
            return _describe(error)


def _describe(error: Exception) -> str:
    traceback.print_exc()
    return f"A simulated client failed: {type(error).__name__}: {error!s:.2000}"


class Backlog:
    """The cohorts that wait for a worker, each under its first client."""

    def __init__(self) -> None:
        self._cohorts: deque[tuple[int, int, Any]] = deque()
        self._changed = Condition()

    def add(self, client: int, samples: int, parcel: Any) -> None:
        with self._changed:
            self._cohorts.append((client, samples, parcel))
            self._changed.notify()

    def take(self, workers: int) -> dict[int, Any]:
        """For one call, which costs Ray several milliseconds: less than a worker's share.

        This is guided self-scheduling. The calls shrink, so that all workers end together.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._cohorts)
            room = sum(samples for _, samples, _ in self._cohorts) / (workers + 1)
            taken: dict[int, Any] = {}
            while self._cohorts and (not taken or self._cohorts[0][1] <= room):
                client, samples, parcel = self._cohorts.popleft()
                taken[client] = parcel
                room -= samples
            return taken


class Pool:
    """Its public methods are the orders that the server can give."""

    def __init__(self, parent: Parent) -> None:
        import ray

        self._ray = ray
        self._parent = parent
        self._actors: list[Any] = []
        self._backlog = Backlog()
        self._has_worker = Event()
        self._reports = ThreadPoolExecutor(1)  # so that no worker waits for the server to read

    def hire(self, count: int, cpus: int, gpus: float) -> None:
        """Until there are so many workers. They start their imports at once."""
        kind = self._ray.remote(num_cpus=cpus, num_gpus=gpus)(Worker)
        self._actors += [kind.remote() for _ in range(count - len(self._actors))]

    def begin(self, folder: Path, start: Any, gpus: int) -> None:
        """The workers are dealt out to so many `gpus`, where Ray does not do that."""
        print_into(folder)
        start = self._ray.put(start)
        for place, actor in enumerate(self._actors):
            ready = actor.begin.remote(folder, start, place % gpus if gpus else None)
            Thread(target=self._keep_busy, args=(actor, ready), daemon=True).start()
        Thread(target=self._note_waiting, daemon=True).start()

    def open_round(self, common: Any) -> None:
        self._common = [self._ray.put(common)]

    def train(self, client: int, samples: int, parcel: Any) -> None:
        """The report names the same client."""
        self._backlog.add(client, samples, parcel)

    def _keep_busy(self, actor: Any, ready: Any) -> None:
        try:
            self._wait(ready)
            self._has_worker.set()
            while True:
                taken = self._backlog.take(len(self._actors))
                answers = self._wait(actor.answer.remote(self._common, [*taken.values()]))
                self._report(answers=dict(zip(taken, answers, strict=True)))
        except ChildProcessError as error:
            self._report(error=str(error))
        except Exception as error:  # to go on without its clients would give another result
            advice = "Go on with --resume. If memory ran out, lower `workers`."
            self._report(error=f"A worker died: {error!s:.2000}\n{advice}")

    def _wait(self, call: Any) -> Any:
        if isinstance(answer := self._ray.get(call), str):
            raise ChildProcessError(answer)
        return answer

    def _note_waiting(self) -> None:
        while not self._has_worker.wait(SECONDS_BETWEEN_NOTES):
            self._report(note="Waiting for a worker of Ray's to start and read the data.")

    def _report(self, **report: Any) -> None:
        self._reports.submit(self._parent.send, **report)


def main() -> None:
    parent = Parent()
    keep_ray_private()
    import ray

    pool = Pool(parent)
    if "RAY_ADDRESS" in os.environ:
        path = {"PYTHONPATH": os.environ["PYTHONPATH"]}
        ray.init(runtime_env={"env_vars": path})
        own = (node["Resources"] for node in ray.nodes() if node["Alive"])
        parent.send(hosts=[(host.get("CPU", 0), host.get("GPU", 0)) for host in own])
    else:
        lighten_ray()
        # Ray's own count of GPUs can fail where torch's works, so it is left out of dealing them.
        os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"
        ray.init(address="local", num_cpus=cores(), num_gpus=0)
        pool.hire(1, 0, 0)  # which every run needs, so it does not wait for the server's imports
    while True:
        order, *arguments = parent.receive()
        getattr(pool, order)(*arguments)
