"""What Ray costs: at the start of a run, and in each round.

    python benchmarks/engines.py data.path=cifar10 [KEY=VALUE ...]

One tiny round, from the command to its end, is held against `import torch`. Rounds of cifar10-best
on Ray are held against the same rounds in process, without the first few and with no evaluation.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

from timing import interleave, machine, speedup

from fedsys.runs.folder import RunFolder

REPEATS, WARMING, TIMED = 3, 4, 10
ENGINES = ("inprocess", "ray")
TINY = ["quickstart", "rounds=1", "partition.max_samples=16", "eval.max_samples=64"]


def run_python(*words):
    subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)


def run_fedsys(engine, *words):
    with TemporaryDirectory() as out:
        run_python("-m", "fedsys", "run", *words, "--engine", engine, "--out", out)
        return RunFolder(Path(out)).rounds()


def time_round(engine):
    words = [*sys.argv[1:], f"rounds={WARMING + TIMED + 1}", "eval.max_samples=64"]
    rows = run_fedsys(engine, "cifar10-best", *words)
    return mean(row["round_seconds"] for row in rows[WARMING:-1])


def main():
    print(machine())
    jobs = {engine: partial(run_fedsys, engine, *TINY) for engine in ENGINES}
    seconds = interleave({"torch": partial(run_python, "-c", "import torch")} | jobs, REPEATS)
    print(f"{'import torch':<28}{median(seconds['torch']):6.2f} s")
    for engine in ENGINES:
        ratio = speedup(seconds[engine], seconds["torch"])
        print(f"{'One tiny round, ' + engine:<28}{median(seconds[engine]):6.2f} s   {ratio}")

    here, on_ray = zip(*(map(time_round, ENGINES) for _ in range(REPEATS)), strict=True)
    print(f"{'cifar10-best, inprocess':<28}{median(here):6.2f} s")
    print(f"{'cifar10-best, ray':<28}{median(on_ray):6.2f} s   {speedup(on_ray, here)}")


if __name__ == "__main__":
    main()
