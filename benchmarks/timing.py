"""Timing shared by the benchmarks: interleaved, so that a busy machine slows all alike."""

import platform
import statistics
import time

import numpy as np
import torch


def interleave(jobs, repeats):
    """Seconds per call of each job, taking turns, after one call to warm up."""
    seconds = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: times[1:] for name, times in seconds.items()}


def speedup(slow, fast):
    """The median ratio of paired times, with its quartiles."""
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{median:.2f}x ({low:.2f}-{high:.2f})"


def milliseconds(times):
    return f"{1000 * statistics.median(times):7.1f} ms"


def machine():
    cpu = getattr(torch.cpu, "get_capabilities", dict)().get("cpu_name", platform.machine())
    instructions = torch.backends.cpu.get_cpu_capability()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{cpu}, {instructions}{gpu}, torch {torch.__version__}"


def noise_file(folder, experiment, count=2000):
    """Random pictures in place of the experiment's data."""
    rng, side = np.random.default_rng(0), experiment.data.image_size
    labels = np.arange(count) % len(experiment.data.class_names)
    pixels = rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    np.savez(folder / "noise.npz", x=pixels, y=labels)
    return folder / "noise.npz"
