"""A client's local training beside its rivals', on one core or on a GPU.

    python benchmarks/training.py PRESET [KEY=VALUE ...] [--no-compile]

The rivals are stock SpikingJelly, where it has the network, and plain torch under torch.compile.

Each job trains on four batches, from the images to SGD; ours also takes the model from a message
and packs its reply. Spike rates matter, so give a data.path: without one the images are noise.
With model.init=RUN, ours starts from that run's model, and fires as a trained network does.
"""

import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import compiled
import stock
import torch
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from timing import interleave, machine, milliseconds, noise_file, speedup
from torch import nn

from clients import SpikingClient
from fedsys.experiment.resolution import override, resolve
from fedsys.flower.records import to_record
from fedsys.runs.memory import HeldMemory
from fedsys.runtime.patches import allow_messages
from fedsys.system.hardware import autocast, has_native_bf16, keep_freed_memory, pick_device
from fedsys.tasks.base import derive_task

BATCHES = 4


def ours(experiment, task, images, device, start, folder):
    network = experiment.network(task).to(device)
    client, rounds = SpikingClient(network, images, experiment.train, HeldMemory(folder)), count(1)

    def job():
        config = ConfigRecord({"server-round": next(rounds)})
        content = RecordDict({"arrays": to_record(start), "config": config})
        client.train(Message(content, 2, MessageType.TRAIN))

    return job


def theirs(experiment, task, images, device, step_mode, bf16=False):
    net = stock.StockNet(experiment, task, step_mode).to(device)
    x, y = images.tensors(torch.device("cpu"))
    return lambda: stock.train(net, x.contiguous(), y, experiment.train, epochs=1, bf16=bf16)


def bare_convolutions(experiment, task, device):
    """Torch's dense convolutions, forward and backward, and nothing else."""
    network, shapes, cases = experiment.network(task), [], []
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda m, x, y: shapes.append((m, x[0].shape, y.shape)))
    network(torch.rand(experiment.train.batch_size, *task.input_shape))
    for like, *sizes in shapes:
        widths = like.in_channels, like.out_channels
        convolution = nn.Conv2d(*widths, 3, like.stride, padding=1, bias=False)
        x, grad = (torch.randn(n, h, w, c, device=device).movedim(3, 1) for n, c, h, w in sizes)
        cases.append((convolution.to(device), x.requires_grad_(bool(cases)), grad))

    def job():
        for convolution, x, grad in cases * BATCHES:
            with autocast(device, "auto"):
                y = convolution(x)
            torch.autograd.grad(y, [convolution.weight] + [x] * x.requires_grad, grad.to(y))

    return job


def jobs_for(e, case, start, folder, with_compile):
    task, images, device = case
    jobs, precisions = {}, ["fp32", "bf16"][: 1 + has_native_bf16(device)]
    if (e.model.norm, e.model.reset, e.model.pool) == ("bntt", "soft", "avg"):
        jobs["SpikingJelly, single-step"] = theirs(e, *case, "s")
        jobs["SpikingJelly, multi-step"] = theirs(e, *case, "m")
        if "bf16" in precisions:
            jobs["SpikingJelly, bf16"] = theirs(e, *case, "m", bf16=True)
    for precision in precisions if with_compile else ():
        tensors = (tensor.contiguous() for tensor in images.tensors(device))
        jobs[f"torch.compile, {precision}"] = compiled.training(
            e, task, *tensors, precision == "bf16"
        )
    variants = {precision: {"train.precision": precision} for precision in precisions}
    if device.type == "cuda":
        variants["no Triton"] = {"model.triton": False}
        variants["graphs"] = {"train.cuda_graphs": True}
    for name, settings in variants.items():
        jobs[f"fedsys, {name}"] = ours(override(e, settings), *case, start, folder / name)
    return jobs | {"bare dense convolutions": bare_convolutions(e, task, device)}


def show(seconds, steps):
    """Each job's time, and how many times as fast as it each of ours is."""
    own = [name for name in seconds if name.startswith("fedsys")]
    print(" " * 38, *(f"  {name:18}" for name in own))
    for name, times in seconds.items():
        ratios = (f"  {speedup(times, seconds[other]):18}" for other in own)
        print(f"{name:28}{milliseconds([t / steps for t in times])}", *ratios)


def main(folder):
    torch.set_num_threads(1)
    allow_messages()
    keep_freed_memory()  # as in every run; here it serves the rivals too
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    words += [f"train.batches={BATCHES}", "train.schedule=constant"]
    if not (e := resolve(words[0], words[1:])).data.path:
        words.append(f"data.path={noise_file(folder, e)}")
    e = resolve(words[0], words[1:])
    dataset, device = e.data.load(0), pick_device(e.train.device)
    case = derive_task(dataset), dataset.train.subsampled(BATCHES * e.train.batch_size), device
    jobs = jobs_for(e, case, e.initial_state(dataset), folder, "--no-compile" not in sys.argv)

    repeats = 15 if e.model.steps < 20 else 3
    print(f"{machine()}\nA step of {e.model.name}, at batch {e.train.batch_size}:")
    show(interleave(jobs, repeats), BATCHES)
    if not has_native_bf16(device):
        print("bf16 is not timed, as this hardware would only emulate it.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
