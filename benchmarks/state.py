"""What it costs that the server and each of 1,000 clients remember vectors as long as the model.

    python benchmarks/state.py

The model has 1 MB, and ten clients train in each of 200 rounds, in process. Times are means over
ten rounds with their checkpoint. Memory is the growth of the process's peak since round 1.
"""

import logging
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from timing import machine
from torch import nn

import fedsys
from fedsys.models import Model

CASES = {
    "ef21": {"strategy.name": "ef21"},
    "scaffold": {"algorithm.name": "scaffold"},
}
SETTINGS = {"partition.kind": "balanced", "partition.per_class": 2, "partition.clients": 1000}
SETTINGS |= {"strategy.fraction": 0.01, "data.image_size": 8, "train.momentum": 0, "workers": 1}


class Megabyte(Model):
    def build(self, task, encoder=None):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 3400), nn.ReLU(), nn.Linear(3400, 10))


def run(settings, rounds, out):
    settings = SETTINGS | settings | {"model.name": Megabyte, "rounds": rounds, "eval.every": 1000}
    fedsys.run("quickstart", settings, out=out, engine="inprocess")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure(name):
    logging.getLogger("fedsys").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        before = run(CASES[name], 1, Path(scratch, "first"))
        grown = run(CASES[name], 202, out := Path(scratch, "whole")) - before
        state = sum(file.stat().st_size for file in out.glob("checkpoint/*/*/*")) / 1e6
        seconds = [row["round_seconds"] for row in fedsys.table(out)]
    # A checkpoint's time is counted in the round after it.
    early, late = fmean(seconds[1:11]), fmean(seconds[191:201])
    return (
        f"{name:10} around round 10 {early:.3f} s, around round 200 {late:.3f} s: "
        f"{late / early:.2f}x   state {state:,.0f} MB, memory {grown:,.0f} MB: {grown / state:.2f}x"
    )


if __name__ == "__main__":
    print(machine())
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak
        print(*pool.map(measure, CASES), sep="\n")
