"""Whole rounds in the working tree, beside the same rounds at the last release.

    python benchmarks/since_release.py ENGINE PRESET [KEY=VALUE ...]

The two trees take turns, and train the same clients on the same batches. A run's first round, which
starts its workers, and its last, which is evaluated, are left out. It also times how long
each takes from the command to the end of round 1.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from release import RELEASE, ROOT, checked_out
from timing import machine, milliseconds, speedup

REPEATS = 3
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}


def round_seconds(tree, engine, *words):
    with TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "fedsys", "run", *words, "eval.every=1000000"]
        command += ["eval.max_samples=32", "--engine", engine, "--out", out]
        env = os.environ | {"PYTHONPATH": str(tree)}
        started = time.time()
        with subprocess.Popen(command, env=env | UNBUFFERED, stdout=subprocess.PIPE) as run:
            ends = [time.time() for line in run.stdout if line.startswith(b"round")]
        assert run.returncode == 0
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["round_seconds"] for line in lines[1:-1]], [ends[0] - started]


def main():
    with checked_out() as released:
        for tree in (released, ROOT):  # so that both have compiled their kernels and bytecode
            round_seconds(tree, "inprocess", *sys.argv[2:], "rounds=1", "train.batches=1")
        turns = [
            [round_seconds(tree, *sys.argv[1:]) for tree in (released, ROOT)]
            for _ in range(REPEATS)
        ]
    print(machine())
    for which, title in enumerate(["A round", "From the command to the end of round 1"]):
        then, now = ([t for turn in turns for t in turn[tree][which]] for tree in (0, 1))
        print(f"{title}\n{RELEASE:14}{milliseconds(then)}")
        print(f"{'working tree':14}{milliseconds(now)}   {speedup(then, now)}")


if __name__ == "__main__":
    main()
