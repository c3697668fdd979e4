"""Which simulated clients train together. That depends on the run alone, and on no worker."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from clients import Client
from clients.cohort import answer_together
from fedsys.experiment.workspace import Workspace
from fedsys.models.adapter import writes_to_itself
from fedsys.models.isolation import draws_in_training, isolate
from fedsys.models.layers import list_layers
from fedsys.parts.layout import Layout
from fedsys.parts.state import State, snapshot
from fedsys.runs.memory import NoMemory
from fedsys.system.hardware import CPU, find_mismatch
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

MOST = {"cpu": (32, 10_000_000), "cuda": (64, 100_000_000)}
"""The clients of a cohort, and the values of all their models together."""
SMALL_STEP = 10_000_000
"""In multiply-adds. Beyond it, a CPU is busy enough with one client."""
TRIAL = {"batch_size": 6, "epochs": 1, "batches": None, "precision": "fp32", "lr": 0.01}
TRIAL |= {"optimizer": "sgd", "schedule": "constant"}


def form_cohorts(jobs: list[Job], most: int) -> Iterator[list[Job]]:
    """Neighbours with no hooks, in groups of nearly equal size."""
    for has_hooks, alike in groupby(jobs, lambda job: bool(job.hooks)):
        own = list(alike)
        count = len(own) if has_hooks else math.ceil(len(own) / most)
        for place in range(count):
            yield own[place * len(own) // count : (place + 1) * len(own) // count]


def choose_cohort_size(workspace: Workspace) -> int:
    experiment, training = workspace.experiment, workspace.experiment.train
    is_possible = experiment.model.kind == "conventional" and experiment.has_global_model
    is_wanted = training.together != 1 and not (training.cuda_graphs or experiment.is_private)
    if not (is_possible and is_wanted and experiment.clients_per_round() > 1):
        return 1
    client = workspace.client(0, NoMemory(), simulated=True)
    size = training.together or _count_worthwhile(client)
    return size if size > 1 and _try_together(workspace) else 1


def _count_worthwhile(client: Client) -> int:
    clients, values = MOST[client.device.type]
    travelling = client.sharing.travelling(client.model.state_dict())
    if client.device.type == "cpu":
        with isolate(client.model.eval(), 1, "operations"):
            layers = list_layers(client.model, client.data[0].tensors()[0][0])
        step = client.training.batch_size * sum(layer.operations for layer in layers)
        if step > SMALL_STEP or any(layer.convolves for layer in layers):
            return 1
    return min(clients, values // max(1, sum(map(torch.numel, travelling.values()))))


def _try_together(workspace: Workspace) -> bool:
    """Whether two clients of unequal size end as they do alone, and draw nothing at random.

    They start from the network as it is built, so that a resumed run decides alike.
    """
    first = workspace.client(0, NoMemory(), simulated=True)
    network, sharing = first.model.train(), first.sharing
    start = Layout(snapshot(sharing.travelling(network.state_dict()), CPU), sharing.roles)
    jobs = [Job(number, 1, start.state) for number in range(2)]
    training = workspace.experiment.train.model_copy(update=TRIAL)

    def make_client(job: Job) -> Client:
        client = workspace.client(job.client, NoMemory(), simulated=True)
        samples = client.data[np.arange(10 + 6 * job.client) % len(client.data)]
        return replace(client, training=training, data=samples)

    def measure_change(reply: Reply) -> State:
        rest = [reply.arrays[name].flatten() for name in start.statistics] or [torch.zeros(1)]
        return {"update": start.flatten(reply.arrays) - start.flat, "statistics": torch.cat(rest)}

    try:
        together = answer_together([*map(make_client, jobs)], jobs, CPU)
    except Exception:  # vmap refuses random draws and branches on values, in many ways
        return False
    if writes_to_itself(network) or draws_in_training(network):
        return False
    alone = (make_client(job).answer(job) for job in jobs)
    pairs = zip(map(measure_change, together), map(measure_change, alone), strict=True)
    return not any(find_mismatch(found, expected, 0.01) for found, expected in pairs)
