"""A client's local training beside stock SpikingJelly's, on one core or on a GPU.

    python benchmarks/training.py PRESET [KEY=VALUE ...]

Each job trains on four batches, from the images to SGD; ours also takes the model from a message
and packs its reply. Spike rates matter, so give a data.path: without one the images are noise.
"""

import statistics
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import stock
import torch
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from timing import interleave, machine, milliseconds, noise_file, speedup
from torch import nn

from clients import SpikingClient
from fedsys.config.resolution import changed, resolve
from fedsys.config.task import task_of
from fedsys.hardware import autocast, has_native_bf16, keep_freed_memory, pick_device
from fedsys.runtime.arrays import to_record
from fedsys.runtime.patches import allow_messages
from fedsys.training.memory import HeldMemory

BATCHES = 4


def ours(experiment, task, images, device, folder):
    network = experiment.network(task).to(device)
    client, rounds = SpikingClient(network, images, experiment.train, HeldMemory(folder)), count(1)

    def job():
        config = ConfigRecord({"server-round": next(rounds)})
        content = RecordDict({"arrays": to_record(network.state_dict()), "config": config})
        client.train(Message(content, 2, MessageType.TRAIN))

    return job


def theirs(experiment, task, images, device, step_mode, bf16=False):
    net = stock.StockNet(experiment, task, step_mode).to(device)
    x, y = images.tensors(torch.device("cpu"))
    return lambda: stock.train(net, x.contiguous(), y, experiment.train, epochs=1, bf16=bf16)


def bare_convolutions(experiment, task, device):
    """Torch's dense convolutions, forward and backward, and nothing else."""
    cases, side = [], task.side
    batch = experiment.model.steps * experiment.train.batch_size
    for layer in experiment.network(task).layers[:-1]:
        shape = layer.synapses.in_channels, layer.synapses.out_channels
        convolution = nn.Conv2d(*shape, 3, padding=1, bias=False)
        x, grad = (torch.randn(batch, side, side, n, device=device).movedim(3, 1) for n in shape)
        cases.append((convolution.to(device), x.requires_grad_(bool(cases)), grad))
        side //= 1 + layer.pool

    def job():
        for convolution, x, grad in cases * BATCHES:
            with autocast(device, "auto"):
                y = convolution(x)
            torch.autograd.grad(y, [convolution.weight] + [x] * x.requires_grad, grad.to(y))

    return job


def main(folder):
    torch.set_num_threads(1)
    allow_messages()
    keep_freed_memory()  # as in every run; here it serves the baseline too
    e = resolve(sys.argv[1], [*sys.argv[2:], f"train.batches={BATCHES}", "train.schedule=constant"])
    e = e if e.data.path else changed(e, {"data.path": noise_file(folder, e)})
    dataset, device = e.data.load(0), pick_device(e.train.device)
    case = task_of(dataset), dataset.train.subsampled(BATCHES * e.train.batch_size), device

    baselines = {
        "SpikingJelly, single-step": theirs(e, *case, "s"),
        "SpikingJelly, multi-step": theirs(e, *case, "m"),
    }
    jobs, variants = dict(baselines), {"fp32": {"train.precision": "fp32"}}
    if has_native_bf16(device):
        jobs["SpikingJelly, bf16"] = theirs(e, *case, "m", bf16=True)
        variants["bf16"] = {}
    if device.type == "cuda":
        variants["Triton"] = {"model.triton": True}
        variants["Triton and graphs"] = {"model.triton": True, "train.cuda_graphs": True}
    for name, settings in variants.items():
        jobs[f"fedsys, {name}"] = ours(changed(e, settings), *case, folder / name)
    jobs["bare dense convolutions"] = bare_convolutions(e, case[0], device)

    seconds = interleave(jobs, repeats=15 if e.model.steps < 20 else 3)
    baseline = min((seconds[name] for name in baselines), key=statistics.median)
    print(f"{machine()}\nA step of {e.model.name}, at batch {e.train.batch_size}:")
    for name, times in seconds.items():
        print(f"{name:28}{milliseconds([t / BATCHES for t in times])}   {speedup(baseline, times)}")
    if not has_native_bf16(device):
        print("bf16 is not timed, as this hardware would only emulate it.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
