"""Every GPU test and benchmark, within nine minutes and with no download.

python benchmarks/gpu.py
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from timing import noise_file, speedup

from fedsys.experiment.resolution import resolve
from fedsys.runs.folder import RunFolder

STEP = ["benchmarks/training.py", "byzantine", "--no-compile"]
TESTS = ["tests/app/test_cuda.py", "tests/spiking"]
FAST = ["train.cuda_graphs=true"]


def passes(seconds, *arguments, **variables):
    print("\n$", *(f"{k}={v}" for k, v in variables.items()), "python", *arguments, flush=True)
    try:
        command = [sys.executable, *map(str, arguments)]
        return not subprocess.run(
            command, cwd=Path(__file__).parents[1], env=os.environ | variables, timeout=seconds
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"Stopped after {seconds} s.")
        return False


def full_size_rounds(out, *words):
    command = ["-m", "fedsys", "run", "byzantine", "--engine=inprocess", f"--out={out}"]
    passed = passes(60, *command, "rounds=10", *words)
    if rows := RunFolder(out).rounds()[1:]:
        print(f"A round takes {median(row['round_seconds'] for row in rows):.2f} s.")
    return passed


def many_clients(out, data):
    """Rounds of 64 small conventional networks, together and one at a time."""
    command = ["-m", "fedsys", "run", "quickstart", "--engine=inprocess", "rounds=6", data]
    command += ["data.name=folder", "model.name=cnn", "partition.clients=64", "eval.every=6"]
    seconds = []
    for together in (64, 1):
        if not passes(40, *command, f"train.together={together}", f"--out={out / str(together)}"):
            return False
        rows = RunFolder(out / str(together)).rounds()[1:-1]
        seconds.append([row["round_seconds"] for row in rows])
    print(f"Together they are {speedup(*seconds[::-1])} as fast.")
    return True


def main(scratch):
    data = f"data.path={noise_file(scratch, resolve('byzantine'))}"
    return [
        passes(180, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses=auto", *TESTS),
        # Against SpikingJelly's torch back end, and then the best that it finds.
        passes(80, *STEP, SJ_LIF_CUDA_IMPLEMENTATION="torch"),
        passes(80, *STEP, SJ_LIF_CUDA_IMPLEMENTATION="auto"),
        full_size_rounds(scratch / "default", data),
        full_size_rounds(scratch / "fast", data, *FAST),
        many_clients(scratch / "many", data),
    ]


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("Torch finds no GPU.")
    with TemporaryDirectory() as folder:
        sys.exit(not all(main(Path(folder))))
