"""How a round's time grows with the clients that are not sampled, and memory with the rounds.

    python benchmarks/scale.py [ray|inprocess]

Ten clients train in each round, on 20 digits each. Memory is the proportional set size of all the
run's processes, which needs Linux.
"""

import logging
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
from timing import machine, speedup

import fedsys
from fedsys.runs.folder import RunFolder

ENGINE = sys.argv[1] if sys.argv[1:] else "ray"
WORK = ["partition.kind=balanced", "partition.per_class=2", "eval.every=1000"]


def sampling_ten(clients):
    return [*WORK, f"partition.clients={clients}", f"strategy.fraction={10 / clients}"]


def round_seconds(clients):
    with TemporaryDirectory() as out:
        fedsys.run("quickstart", [*sampling_ten(clients), "rounds=32"], out=out, engine=ENGINE)
        rows = RunFolder(Path(out)).rounds()[1:-1]
    return sum(row["round_seconds"] for row in rows) / len(rows)


def megabytes_at(rounds):
    with TemporaryDirectory() as out:
        words = [*sampling_ten(1000), "model.width=0.5", f"rounds={max(rounds) + 50}"]
        command = [sys.executable, "-m", "fedsys", "run", "quickstart", *words]
        with psutil.Popen(
            [*command, "--engine", ENGINE, "--out", out], stdout=subprocess.DEVNULL
        ) as run:
            for number in rounds:
                while len(RunFolder(Path(out)).rounds()) < number and run.poll() is None:
                    time.sleep(0.5)
                yield sum(p.memory_full_info().pss for p in [run, *run.children(True)]) / 1e6


def main():
    logging.getLogger("fedsys").setLevel(logging.WARNING)
    many, few = zip(*((round_seconds(1000), round_seconds(100)) for _ in range(3)), strict=True)
    print(f"{machine()}, on {ENGINE}")
    print(f"A round: {median(few):.3f} s with 100 clients, {median(many):.3f} s with 1,000")
    print(f"  {speedup(many, few)}")
    early, late = megabytes_at([50, 500])
    print(
        f"Memory: {early:,.0f} MB at round 50, {late:,.0f} MB at round 500\n  {late / early:.2f}x"
    )


if __name__ == "__main__":
    main()
