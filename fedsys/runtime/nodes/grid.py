"""Clients on the nodes of Flower's simulation engine, as under `flwr run`.

Such a node can answer for any client, so the server need not ask each one who it is.
"""

import time
from collections.abc import Iterator
from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedsys.errors import InputError, RunError
from fedsys.experiment.fleet import Fleet
from fedsys.experiment.schema import Experiment
from fedsys.flower.messages import ARRAYS, CONFIG, read_metrics
from fedsys.runtime.messages import metrics_message, read_run
from fedsys.runtime.nodes import frozen
from fedsys.runtime.nodes.node import load_simulated
from fedsys.runtime.parcels import (
    answer_parcel,
    find_common,
    pack,
    pack_jobs,
    unpack,
    unpack_replies,
)
from fedsys.system.hardware import gpu_count
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

CENSUS, COHORT = "census", "cohort"
"""The actions that only a simulated node answers."""
SIMULATED_TTL = 365 * 86_400
"""In seconds. A simulated round has no deadline, and Flower's messages would last 12 hours."""
MOST_SENT = 256
"""The clients that are asked at a time. Flower does not say how many workers it has."""


# On the server.


def count_nodes(grid: Grid, experiment: Experiment) -> int:
    """It asks one. Flower answers no message until all of them are there."""
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.01)
    question = Message(RecordDict(), nodes[0], f"{MessageType.QUERY}.{CENSUS}")
    census = read_metrics(ask(grid, [question])[nodes[0]])
    if experiment.count_gpus() and not census["gpus"]:
        raise InputError(
            "The server has a GPU, and Ray gives the clients none. Leave out init-args-num-gpus=0, "
            "start a cluster's hosts with `ray start --num-gpus=N`, or set train.device=cpu."
        )
    return cast(int, census["nodes"])


class SimulatedFleet(Fleet):
    """The nodes are always there, and always answer."""

    def __init__(self, grid: Grid, volumes: dict[int, int]) -> None:
        super().__init__(volumes)
        self.grid = grid
        self.nodes = list(grid.get_node_ids())

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        common = find_common(cohorts)
        model = Array(pack(None, [common]))

        def write(cohort: list[Job], node: int) -> Message:
            parcels = ArrayRecord({"common": model, "jobs": Array(pack_jobs(cohort, common))})
            content = RecordDict({CONFIG: ConfigRecord(self.run._asdict()), ARRAYS: parcels})
            return Message(content, node, f"{MessageType.TRAIN}.{COHORT}")

        size = min(len(self.nodes), max(1, MOST_SENT // self.together))
        for first in range(0, len(cohorts), size):
            wave = dict(zip(self.nodes, cohorts[first : first + size], strict=False))
            # Longest first, so that no worker is left alone with a big client at the end.
            order = sorted(wave, key=lambda node: -self._count_samples(wave[node]))
            messages = [write(wave[node], node) for node in order]
            answers = frozen.ask_with(self.sharing, lambda own: ask(self.grid, own), messages)
            for node, cohort in wave.items():
                parcel = answers.pop(node).content.array_records[ARRAYS]["replies"].numpy()
                yield from zip((job.client for job in cohort), unpack_replies(parcel), strict=True)


def ask(grid: Grid, messages: list[Message]) -> dict[int, Message]:
    """Flower's `send_and_receive` would look for replies only every tenth of a second."""
    for message in messages:
        message.metadata.ttl = SIMULATED_TTL
    awaited = set(grid.push_messages(messages))
    replies = {}
    started = time.monotonic()
    while awaited:
        time.sleep(min(0.002 + (time.monotonic() - started) / 100, 0.05))
        for reply in grid.pull_messages(awaited):
            _check_worker(reply)
            awaited.remove(reply.metadata.reply_to_message_id)
            replies[reply.metadata.src_node_id] = reply
    return replies


def _check_worker(reply: Message) -> None:
    """To go on without a simulated client would give another result than the seed's."""
    if reply.has_error():
        reason = (reply.error.reason or "")[-2000:]
        if reply.error.code == 0:  # Flower would keep handing clients to the dead actor
            raise RunError(
                f"A worker died: {reason}\nGo on with resume=true. If memory ran out, raise "
                "client-resources-num-cpus."
            )
        raise RunError(f"A simulated client failed: {reason}")


# On a node.


def answer_census(message: Message, context: Context) -> Message:
    census = {"nodes": context.node_config["num-partitions"], "gpus": gpu_count()}
    return metrics_message(census, to=message)


def answer_cohort(message: Message, context: Context) -> Message:
    run = read_run(message)
    workspace = load_simulated(run)
    if not frozen.adopt(message, workspace, None):
        return frozen.lacking(to=message)
    parcels = message.content.array_records[ARRAYS]
    _, (common,) = unpack(parcels["common"].numpy())
    replies = Array(answer_parcel(workspace, run, common, parcels["jobs"].numpy()))
    return Message(RecordDict({ARRAYS: ArrayRecord({"replies": replies})}), reply_to=message)
