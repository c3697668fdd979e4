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
from fedsys.training.local import train_local
from fedsys.training.orders import Orders
from fedsys.training.trainer import Trainer
from timing import interleave, machine, milliseconds, noise_file, speedup

from fedsys.experiment.resolution import changed, resolve
from fedsys.system.hardware import keep_freed_memory
from fedsys.tasks.base import task_of
from strategies.act import ACTSettings
from strategies.budgets import Budget, Work

PICTURES, SHARE, REPEATS = 400, 0.3, 3
PART = {"share": SHARE, "fisher_samples": ACTSettings().fisher_samples}
BUDGETS = {
    "every layer": Budget(),
    "scattered": Budget(**PART),
    "by layer": Budget(**PART, by_layer=True),
}


def device(experiment, dataset, budget):
    """A job for each later round, and what it last reported. A first round trains everything."""
    start, rounds, reported = experiment.initial_state(dataset), count(2), {}
    network = experiment.network(task_of(dataset))
    few = Trainer(network, dataset.train.subsampled(32), experiment.train, None)
    _, state = train_local(few, start, Orders(1, budget=budget), {})
    trainer = Trainer(network, dataset.train.subsampled(PICTURES), experiment.train, None)

    def job():
        reply, _ = train_local(trainer, start, Orders(next(rounds), budget=budget), dict(state))
        reported.update(reply.metrics)
        moved = (m.weight.ne(start[f"{name}.weight"]).any() for name, m in convolutions(network))
        reported["convolutions"] = sum(map(bool, moved))

    return job, reported


def convolutions(network):
    return [(name, m) for name, m in network.named_modules() if isinstance(m, torch.nn.Conv2d)]


def passes(reported):
    return Work(
        0, 0, *map(reported.get, ("samples", "trained_share", "fisher_samples", "reach"))
    ).passes


def main(folder):
    torch.set_num_threads(1)
    keep_freed_memory()
    experiment = resolve(
        sys.argv[1], [*sys.argv[2:], "train.schedule=constant", "train.device=cpu"]
    )
    if not experiment.data.path:
        experiment = changed(experiment, {"data.path": noise_file(folder, experiment, 600)})
    dataset = experiment.data.load(0)
    devices = {name: device(experiment, dataset, budget) for name, budget in BUDGETS.items()}
    seconds = interleave({name: job for name, (job, _) in devices.items()}, REPEATS)

    print(f"{machine()}\nA round of {experiment.model.name}:")
    for name, (_, reported) in devices.items():
        modelled = passes(devices["every layer"][1]) / passes(reported)
        print(
            f"{name:12} {milliseconds(seconds[name])}   measured "
            f"{speedup(seconds['every layer'], seconds[name])}   modelled {modelled:.2f}x   "
            f"{reported['samples']} samples, {reported['convolutions']} convolution(s) learn"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
