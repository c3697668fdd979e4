"""How a whole run's time and memory grow with the clients that are not drawn, and those that are.

    python benchmarks/scale.py [ray|inprocess]

Every run reads the same million made-up pictures, and each client holds ten. Time is from the
command to its end. Memory is the peak of the proportional set size of all the run's processes,
which needs Linux.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from timing import machine, speedup

REPEATS = 2
WORK = ["data.name=folder", "data.image_size=8", "partition.max_samples=10", "model.name=cnn"]
WORK += ["eval.every=1000"]
COMPARED = {  # the clients, those of a round, and the rounds
    "10 a round, among 100 and among 100,000": [(100, 10, 30), (100_000, 10, 30)],
    "A round of 100 and one of 1,000, among 1,000": [(1000, 100, 1), (1000, 1000, 1)],
}


def write_pictures(path, count=1_000_000):
    x = np.random.default_rng(0).integers(256, size=(count, 8, 8), dtype=np.uint8)
    y = np.arange(count) % 10
    np.savez(path, x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])


def count_bytes(run):
    total = 0
    with suppress(psutil.Error):  # one has just ended
        for process in [run, *run.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total


def measure(engine, data, clients, drawn, rounds):
    """Seconds and megabytes."""
    words = [f"partition.clients={clients}", f"strategy.fraction={drawn / clients}"]
    words += [*WORK, f"data.path={data}", f"rounds={rounds}", "--engine", engine]
    started, peak = time.perf_counter(), 0
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fedsys", "run", "quickstart", *words, "--out", out]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                peak = max(peak, count_bytes(run))
                time.sleep(0.2)
        if not Path(out, "summary.json").exists():
            sys.exit("The run failed.")
    return time.perf_counter() - started, peak / 1e6


def main():
    print(machine())
    with TemporaryDirectory() as scratch:
        write_pictures(data := Path(scratch, "pictures.npz"))
        for engine in sys.argv[1:] or ("inprocess", "ray"):
            for title, pair in COMPARED.items():
                turns = [[measure(engine, data, *own) for own in pair] for _ in range(REPEATS)]
                print(f"{title}, {engine}")
                for unit, (small, large) in zip(("s", "MB"), np.transpose(turns), strict=True):
                    both = f"{median(small):,.1f} and {median(large):,.1f} {unit}"
                    print(f"  {both:<26}{speedup(large, small)}")


if __name__ == "__main__":
    main()
