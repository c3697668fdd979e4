"""One training step of the traffic-sign network, beside stock SpikingJelly's.

    python benchmarks/step.py

A step is encoder, forward pass, loss, backward pass and SGD, at batch 8 and T = 10 on one core.
"""

import statistics

import torch
import torch.nn.functional as F
from stock import StockNet
from timing import interleave, machine, milliseconds, speedup

from fedsys.hardware import autocast, has_native_bf16, keep_freed_memory
from fedsys.models import SpikingCNN, Task
from fedsys.spiking.encoders import NRFE

CPU = torch.device("cpu")


def training_step(model, precision="fp32"):
    images, labels = torch.rand(8, 3, 28, 28), torch.randint(62, (8,))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimiser.zero_grad()
        with autocast(CPU, precision):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()

    return step


def fused():
    return SpikingCNN().build(Task(3, 28, 62), NRFE(mean=0.56, std=1.92))


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    keep_freed_memory()  # as in every run; here it serves the baseline too
    stock = {
        "SpikingJelly, single-step": training_step(StockNet("s")),
        "SpikingJelly, multi-step": training_step(StockNet("m")),
    }
    ours = {"fused, fp32": training_step(fused())}
    if has_native_bf16(CPU):
        ours["fused, bf16"] = training_step(fused(), "bf16")
    seconds = interleave(stock | ours, repeats=40)
    baseline = min((seconds[name] for name in stock), key=statistics.median)
    print(machine())
    for name, times in seconds.items():
        print(f"{name:28}{milliseconds(times)}   {speedup(baseline, times)}")
    if not has_native_bf16(CPU):
        print("fused, bf16: not timed, as this processor would only emulate it")


if __name__ == "__main__":
    main()
