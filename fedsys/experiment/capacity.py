"""Whether this machine can hold a run, worked out before the run takes the memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.evaluation.view import BATCH
from fedsys.experiment.schema import Experiment
from fedsys.models import Task
from fedsys.models.adapter import name_faults
from fedsys.models.features import find_frozen
from fedsys.models.isolation import isolate
from fedsys.system.hardware import gpu_count, pick_device
from fedsys.system.quota import fit_on_gpu, memory_in_use, require_memory
from fedsys.tasks.base import derive_task
from strategies.act import ACTSettings

LARGE_INPUT = 500_000
PROCESS = 250e6
"""The bytes that Python with torch, Flower and fedsys holds privately, before any work."""


@dataclass(frozen=True)
class Footprint:
    weights: int = 0
    """The bytes of one copy of the model, but for its frozen weights."""
    activations: int = 0
    """The bytes that training keeps of one image, for the backward pass."""
    widest: int = 0
    """The bytes of one image in the widest layer."""
    frozen: int = 0


def check_memory(experiment: Experiment, dataset: Dataset, largest: int, engine: str) -> None:
    """`largest` is the most images that a client holds. Raises InputError with the estimate."""
    task = derive_task(dataset)
    scored = min(len(dataset.test) + len(dataset.validation), experiment.eval.max_samples or 10**9)
    logits = 2 * 4 * scored * math.prod(task.output_shape or ())  # in batches, and then joined
    for model in footprints(experiment, task):
        require_memory(
            estimate(experiment, model, largest, engine) + logits,
            "This run",
            "Lower workers, train.batch_size, model.width, model.steps, data.image_size, "
            "eval.max_samples or strategy.fraction.",
        )


def estimate(experiment: Experiment, model: Footprint, largest: int, engine: str) -> float:
    """The least that the run's peak can be, in bytes. A run that passes may still need more.

    `engine` is where the clients run: "inprocess", "ray", or "elsewhere" for other machines.
    """
    train = experiment.train
    sampled = experiment.timing.count_places(experiment.clients_per_round())
    workers = 0 if engine == "elsewhere" else min(experiment.worker_count(), sampled)
    # Ray's own processes count as one, beside one for each worker.
    processes = memory_in_use() + PROCESS * (1 + workers) * (engine == "ray")
    # The state, its flat form, the evaluator's network, the step, and any row for each update.
    holds_each = experiment.aggregator.needs_rows or not experiment.timing.waits_for_all
    server = (4 + (sampled if holds_each else 1)) * model.weights + 2 * model.frozen
    if experiment.aggregator.reuse:  # each client's latest, and a matrix of them
        server += 2 * experiment.partition.clients * model.weights
    if pick_device(train.device).type == "cuda":
        return processes + (0 if engine == "inprocess" else server)

    # A network, its gradients, the flat global weights, and a copy for the reply.
    training = 4 * model.weights + model.frozen
    training += min(train.batch_size, largest) * model.activations
    scoring = 2 * min(BATCH, experiment.eval.max_samples or BATCH) * model.widest
    vectors = 2 if train.optimizer == "adamw" else bool(train.momentum)
    vectors += 2 * isinstance(experiment.act, ACTSettings)
    remembered = sampled * vectors * model.weights if engine == "inprocess" else 0
    return processes + server + remembered + max(workers * training, scoring)


@torch.no_grad()
def footprints(experiment: Experiment, task: Task) -> Iterator[Footprint]:
    """First the weights alone, as they may be too large to build; and then the rest too.

    Torch's meta device has shapes and no values. It is safe only for our own networks, and its
    first forward pass takes over a second, so it does that for large inputs alone.
    """
    ours = not experiment.model.is_foreign
    with torch.device("meta" if ours else "cpu"):
        network = experiment.network(task)
    frozen = sum(weight.nbytes for weight in network.parameters() if not weight.requires_grad)
    tensors = set(network.state_dict(keep_vars=True).values())
    weights = sum(tensor.nbytes for tensor in tensors) - frozen
    yield Footprint(weights, frozen=frozen)

    if ours and math.prod(task.input_shape) * getattr(experiment.model, "steps", 1) < LARGE_INPUT:
        network = experiment.network(task)
    outputs: list[int] = []
    keeps_nothing = set((find_frozen(network) or nn.Identity()).modules())
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer not in keeps_nothing:
            layer.register_forward_hook(lambda _, __, out: outputs.append(out.nbytes))
    device = next(network.parameters()).device
    network.train(device.type == "meta")  # in evaluation, noise is seeded by pixels' values
    blank = torch.zeros(1, *task.input_shape, device=device)
    with name_faults(f"{type(network).__name__}.forward", blank), isolate(network, 1, "size"):
        network(blank)
    yield Footprint(weights, sum(outputs), max(outputs, default=0), frozen)


def check_gpu_share(experiment: Experiment, gpus: float | None = None) -> None:
    """Ray would wait for ever for GPUs that are not there. `gpus` is a cluster's count."""
    share = experiment.gpus_per_worker
    where = "this machine" if gpus is None else "the cluster"
    gpus = gpu_count() if gpus is None else gpus
    if share and not gpus:
        raise InputError(f"gpus_per_worker is {share:g}, and {where} has no GPU. Set it to null.")
    workers = min(experiment.workers or 1, experiment.clients_per_round())
    if share and workers > gpus * fit_on_gpu(share):
        raise InputError(
            f"gpus_per_worker={share:g} for {workers} workers is more than the {gpus:g} GPU(s) "
            f"that {where} has. Lower one of the two."
        )
