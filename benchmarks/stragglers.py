"""Three real devices on loopback, one of them five times slower: waiting beside buffering.

    python benchmarks/stragglers.py PICTURES [KEY=VALUE ...]

PICTURES is a folder or zip with fire/ and no_fire/. The devices share this machine's cores, so
each job is stretched by sleeping, to 8 seconds or to 40. It takes about eight minutes.
"""

import os
import shutil
import sys
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import machine

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from three_cameras import APP, Machines, deal_pictures

DEVICES = dict.fromkeys("abc", 1)
SETTINGS = ["partition.clients=3", "act.enabled=false", "privacy.secure_sum=false", "eval.every=1"]
SETTINGS += ["data.image_size=32", "train.schedule=constant", "algorithm.name=paced:Paced"]
RUNS = {"Waiting": ["rounds=6"], "Buffering": ["rounds=10", "timing.name=buffered"]}
PLUGIN = """
import time

from fedsys.training import Algorithm


class Paced(Algorithm):
    def begin(self, local):
        self._began = time.monotonic()

    def finish(self, local):
        time.sleep(max(0, self._began + (40 if self.client == 2 else 8) - time.monotonic()))
"""


def hold_out(pictures, folder):
    """Every fifth picture goes to the server, to score on. The devices share the others."""
    deal_pictures(pictures, folder, DEVICES)
    for place, picture in enumerate(sorted(folder.glob("devices/*/data/*/*"))):
        if place % 5 == 0:
            side = "test" if place % 50 else "train"  # the server's data needs both
            (folder / "held" / side / picture.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.move(picture, folder / "held" / side / picture.parent.name)
    return f"data.path={folder / 'held'}"


def main(pictures, *words):
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    curves = {}
    with TemporaryDirectory() as scratch, Machines(Path(scratch, "site"), [*DEVICES]) as machines:
        app = shutil.copytree(APP, Path(scratch, "app"), ignore=shutil.ignore_patterns(".*"))
        Path(scratch, "paced.py").write_text(PLUGIN)
        os.environ["FEDSYS_PROJECT"] = scratch
        data = hold_out(Path(pictures), machines.folder)
        machines.start_server()
        machines.register()
        for name in DEVICES:
            machines.start_device(name)
        for name, own in RUNS.items():
            machines.start_run("fire", [*SETTINGS, data, *own, *words], app)
            machines.wait_until(machines.finished)
            rows = machines.rounds()
            clock = accumulate(row["round_seconds"] for row in rows)
            curves[name] = [(at, row["accuracy"]) for at, row in zip(clock, rows, strict=True)]
            shutil.rmtree(machines.folder / "run")

    print(machine())
    target = curves["Waiting"][-1][1] - 0.01
    for name, curve in curves.items():
        print(name, *(f"{at:.0f} s: {accuracy:.1%}" for at, accuracy in curve), sep="   ")
        reached = next((f"{at:.0f} s" for at, accuracy in curve if accuracy >= target), "never")
        print(f"  It first reaches {target:.1%} after {reached}")


if __name__ == "__main__":
    main(*sys.argv[1:])
