"""A device's whole round under ACT, beside one in which it trains every layer, on one core.

    python benchmarks/freezing.py PRESET [KEY=VALUE ...]

Each holds 400 pictures and trains on them all. Under ACT it has 0.3 of the weights, and its time
includes the Fisher information, choosing the weights and packing them.
"""

import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from timing import interleave, machine, milliseconds, noise_file, speedup

from clients import Client
from fedsys.experiment.resolution import override, resolve
from fedsys.runs.memory import HeldMemory
from fedsys.system.hardware import keep_freed_memory
from fedsys.tasks.base import derive_task
from fedsys.training.hooks import Job
from strategies.act import ACTSettings, Freezing
from strategies.budgets import Budget

PICTURES, SHARE, REPEATS = 400, 0.3, 3
PART = {"share": SHARE, "fisher_samples": ACTSettings().fisher_samples}
BUDGETS = {
    "every layer": Budget(),
    "scattered": Budget(**PART),
    "by layer": Budget(**PART, by_layer=True),
}


def device(experiment, dataset, budget, folder):
    """A job for each later round, and what it last reported. A first round trains everything."""
    start, rounds, reported = experiment.initial_state(dataset), count(2), {}
    network = experiment.network(derive_task(dataset))
    hooks = {"act": Freezing(budget=budget)}
    memory = HeldMemory(folder)
    few = Client(network, dataset.train.subsampled(32), experiment.train, memory)
    few.answer(Job(0, 1, start, hooks))
    first = memory.recall(2)
    client = Client(network, dataset.train.subsampled(PICTURES), experiment.train, memory)

    def job():
        memory.store(1, first)
        reply = client.answer(Job(0, next(rounds), start, hooks))
        reported.update(reply.metrics)
        moved = (m.weight.ne(start[f"{name}.weight"]).any() for name, m in convolutions(network))
        reported["convolutions"] = sum(map(bool, moved))

    return job, reported


def convolutions(network):
    return [(name, m) for name, m in network.named_modules() if isinstance(m, torch.nn.Conv2d)]


def main(folder):
    torch.set_num_threads(1)
    keep_freed_memory()
    experiment = resolve(
        sys.argv[1], [*sys.argv[2:], "train.schedule=constant", "train.device=cpu"]
    )
    if not experiment.data.path:
        experiment = override(experiment, {"data.path": noise_file(folder, experiment, 600)})
    dataset = experiment.data.load(0)
    devices = {
        name: device(experiment, dataset, budget, folder) for name, budget in BUDGETS.items()
    }
    seconds = interleave({name: job for name, (job, _) in devices.items()}, REPEATS)

    print(f"{machine()}\nA round of {experiment.model.name}:")
    for name, (_, reported) in devices.items():
        modelled = devices["every layer"][1]["passes"] / reported["passes"]
        print(
            f"{name:12} {milliseconds(seconds[name])}   measured "
            f"{speedup(seconds['every layer'], seconds[name])}   modelled {modelled:.2f}x   "
            f"{reported['samples']} samples, {reported['convolutions']} convolution(s) learn"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
