"""Timing shared by the benchmarks: interleaved, so that a busy machine slows all alike."""

import statistics
import time

import torch


def interleave(jobs, repeats):
    """Seconds per call of each job, taking turns, after one call to warm up."""
    seconds = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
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
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"{cpu}, {instructions}, {torch.get_num_threads()} thread, torch {torch.__version__}"
