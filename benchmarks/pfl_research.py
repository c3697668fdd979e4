"""Rounds of pfl-research's CIFAR-10 set-up, beside pfl-research itself, on one core each.

    pip install pfl
    python benchmarks/pfl_research.py [mlp|cnn|spiking ...]

50 of 200 clients train in a round, each for one epoch on 50 random pictures, in batches of 10 and
in fp32. Neither side's time has its start, an evaluation or a checkpoint in it. pfl-research holds
its pictures as tensors, and is timed in each of its settings, of which the fastest counts. If
that is a network with channels last, ours gets the same network.
"""

import logging
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from stock import StockNet
from timing import machine, speedup
from torch import nn

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.models import Model, Task
from fedsys.runs.folder import RunFolder

CLIENTS, COHORT, EACH, BATCH = 200, 50, 50, 10
REPEATS = 5


class MLP(Model):
    def build(self, task, encoder=None):
        return nn.Sequential(nn.Flatten(), nn.Linear(768, 64), nn.ReLU(), nn.Linear(64, 10))


class CNN(Model):
    channels_last: bool = False

    def build(self, task, encoder=None):
        convolutions = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()
        pooling = nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()
        dense = nn.Linear(64 * 14 * 14, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)
        network = nn.Sequential(*convolutions, *pooling, *dense)
        return network.to(memory_format=torch.channels_last) if self.channels_last else network


SPIKING = {"model.name": "spiking-cnn", "model.steps": 4, "encoder.name": "signed-rate"}
CASES = {  # our settings, the rounds of a turn, and pfl-research's settings
    "mlp": ({"model.name": MLP, "data.image_size": 16}, 20, ["plain"]),
    "cnn": ({"model.name": CNN, "data.image_size": 32}, 1, ["plain", "channels last"]),
    "spiking": (SPIKING | {"data.image_size": 32}, 1, ["s", "m"]),
}


class Clock(TrainingProcessCallback):
    def __init__(self):
        self.ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.ends.append(time.perf_counter())
        return False, Metrics()


class Trained(nn.Module):
    """A network in the form that pfl-research asks for."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def loss(self, images, labels):
        return F.cross_entropy(self.network(images), labels)

    def metrics(self, images, labels):
        return {}


def theirs(settings, rounds, variant, pixels, labels):
    experiment, task = resolve("quickstart", settings), Task(3, settings["data.image_size"], 10)
    is_spiking = experiment.model.kind == "spiking"
    network = StockNet(experiment, task, variant) if is_spiking else experiment.model.build(task)
    form = torch.channels_last if variant == "channels last" else torch.contiguous_format
    network = Trained(network.to(memory_format=form) if variant == "channels last" else network)
    images = (torch.tensor(pixels).movedim(3, 1) / 255).contiguous(memory_format=form)
    shares = list(zip(images.split(EACH), torch.tensor(labels).split(EACH), strict=True))
    sampler = get_user_sampler("random", list(range(CLIENTS)))
    data = FederatedDataset(lambda client: Dataset(shares[client]), sampler)
    model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0))
    clock = Clock()
    FederatedAveraging().run(
        NNAlgorithmParams(rounds + 1, 10**6, COHORT, 0),
        SimulatedBackend(data, None),
        model,
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.01, local_batch_size=BATCH),
        NNEvalHyperParams(BATCH),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return median(end - start for start, end in pairwise(clock.ends))


def ours(settings, rounds):
    with TemporaryDirectory() as out:
        fedsys.run("quickstart", settings | {"rounds": rounds + 2}, out=out, engine="inprocess")
        return median(row["round_seconds"] for row in RunFolder(Path(out)).rounds()[1:-1])


def prepare(name, folder):
    """Our settings, and the pictures with their labels."""
    own = CASES[name][0]
    shape = CLIENTS * EACH, own["data.image_size"], own["data.image_size"], 3
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    labels = np.arange(len(pixels)) % 10
    path = Path(folder, "noise.npz")
    np.savez(path, x_train=pixels, y_train=labels, x_test=pixels[:20], y_test=labels[:20])
    settings = {"data.name": "folder", "data.path": path, "workers": 1}
    settings |= {"partition.kind": "iid", "partition.clients": CLIENTS}
    settings |= {"strategy.fraction": COHORT / CLIENTS, "eval.every": 1000}
    settings |= {"checkpoint.every": 1000, "train.device": "cpu", "train.precision": "fp32"}
    settings |= {"train.lr": 0.01, "train.momentum": 0, "train.epochs": 1}
    return settings | {"train.batch_size": BATCH} | own, pixels, labels


def main():
    torch.set_num_threads(1)
    logging.getLogger("fedsys").setLevel(logging.ERROR)
    print(machine())
    for name in sys.argv[1:] or CASES:
        _, rounds, variants = CASES[name]
        with TemporaryDirectory() as folder:
            settings, *data = prepare(name, folder)
            best = min(variants, key=lambda variant: theirs(settings, rounds, variant, *data))
            told = settings | {"model.channels_last": True} if best == "channels last" else settings
            turns = [
                (theirs(settings, rounds, best, *data), ours(told, rounds)) for _ in range(REPEATS)
            ]
        peer, own = zip(*turns, strict=True)
        print(f"{name}: pfl-research ({best}) {median(peer):.3f} s, fedsys {median(own):.3f} s")
        print(f"  {speedup(peer, own)}")


if __name__ == "__main__":
    main()
