"""Whole rounds of traffic-signs on Ray, beside stock SpikingJelly under Flower's own FedAvg.

    python benchmarks/rounds.py STEP_MODE data.path=belgiumts-28.npz [KEY=VALUE ...]

STEP_MODE is s or m: whichever training.py finds faster. The two sides take turns on all cores.
Flower samples other clients than we do, so rounds are compared per sample. Neither side's time has
its start or an evaluation in it; ours has a checkpoint in every round.
"""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from timing import machine, speedup

import fedsys
from fedsys.runs.folder import RunFolder

REPEATS, TIMED = 3, 2


def theirs(step_mode, *words):
    here = Path(__file__).absolute().parent
    command = [sys.executable, here / "stock_federation.py", step_mode, *words]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(here), str(here.parent)])}
    ran = subprocess.run(
        [*command, f"rounds={TIMED + 1}"], env=env, capture_output=True, text=True, check=True
    )
    samples, seconds = json.loads(ran.stdout.splitlines()[-1])
    return seconds / samples


def ours(*words):
    with TemporaryDirectory() as out:
        settings = [*words, f"rounds={TIMED + 2}", "eval.every=1000", "train.device=cpu"]
        rows = RunFolder(fedsys.run("traffic-signs", settings, out=out).path).rounds()[1:-1]
    return sum(row["round_seconds"] for row in rows) / sum(row["samples"] for row in rows)


def main():
    logging.getLogger("fedsys").setLevel(logging.WARNING)
    turns = [(theirs(*sys.argv[1:]), ours(*sys.argv[2:])) for _ in range(REPEATS)]
    stock, fused = zip(*turns, strict=True)
    print(machine())
    print(f"Stock  {1000 * median(stock):6.2f} s for 1,000 samples")
    print(f"fedsys {1000 * median(fused):6.2f} s for 1,000 samples   {speedup(stock, fused)}")


if __name__ == "__main__":
    main()
