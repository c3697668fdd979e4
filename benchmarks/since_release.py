"""Whole rounds in the working tree, beside the same rounds at the last release.

    python benchmarks/since_release.py ENGINE PRESET [KEY=VALUE ...]

The two trees take turns, and train the same clients on the same batches. A run's first round, which
starts its workers, and its last, which is evaluated, are left out.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from release import RELEASE, ROOT, checked_out
from timing import machine, milliseconds, speedup

REPEATS = 3


def round_seconds(tree, engine, *words):
    with TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "fedsys", "run", *words, "eval.every=1000000"]
        command += ["eval.max_samples=32", "--engine", engine, "--out", out]
        env = os.environ | {"PYTHONPATH": str(tree)}
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["round_seconds"] for line in lines[1:-1]]


def main():
    then, now = [], []
    with checked_out() as released:
        for _ in range(REPEATS):
            then += round_seconds(released, *sys.argv[1:])
            now += round_seconds(ROOT, *sys.argv[1:])
    print(machine())
    print(f"{RELEASE:14}{milliseconds(then)}")
    print(f"{'working tree':14}{milliseconds(now)}   {speedup(then, now)}")


if __name__ == "__main__":
    main()
