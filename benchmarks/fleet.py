"""What a real device costs the server: a whole run with twelve of them, on loopback.

    python benchmarks/fleet.py PICTURES [KEY=VALUE ...]

PICTURES is a folder or zip with fire/ and no_fire/. The processor time is that of all the server's
processes, over rounds that neither start the devices' training nor evaluate.
"""

import os
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
from timing import machine

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from three_cameras import Machines, deal_pictures

DEVICES = {f"camera-{number:02}": 1 for number in range(12)}
FIRST, LAST = 2, 12
SETTINGS = [f"partition.clients={len(DEVICES)}", f"rounds={LAST + 2}", "eval.every=1000"]
SETTINGS += ["train.batches=1"]


def after_round(machines, number):
    """The rounds that are done, and the processor's seconds of the SuperLink and of the rest."""
    machines.wait_until(lambda: len(machines.rounds()) >= number)
    seconds = []
    for process in machines.processes("server"):
        with suppress(psutil.NoSuchProcess):
            seconds.append(sum(process.cpu_times()[:2]))
    return len(machines.rounds()), seconds[0], sum(seconds[1:])


def main(pictures, *overrides):
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as scratch, Machines(Path(scratch), list(DEVICES)) as machines:
        deal_pictures(Path(pictures), machines.folder, DEVICES)
        machines.start_server()
        machines.register()
        for name in DEVICES:
            machines.start_device(name)
        machines.start_run("fire", [*SETTINGS, *overrides])
        start, end = after_round(machines, FIRST), after_round(machines, LAST)
        machines.wait_until(machines.finished)
        print(machines.status())
        rows = machines.rounds()

    assert not any(row["rejected"] for row in rows)
    rounds, superlink, app = (after - before for before, after in zip(start, end, strict=True))
    each = rounds * len(DEVICES)
    print(f"{machine()}, Flower {version('flwr')}")
    print(f"A round: {median(row['round_seconds'] for row in rows[FIRST:LAST]):.1f} s")
    print(f"An update: {rows[FIRST]['bytes_up'] / len(DEVICES) / 1e3:.0f} kB")
    print(
        f"The server's processor time for each device and round: {(superlink + app) / each:.3f} s, "
        f"of which the SuperLink {superlink / each:.3f} s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
