"""How a run's memory grows with its pictures, and how fast their cache is read.

    python benchmarks/pictures.py [FEW MANY]

Each run has two workers on Ray, and every one of its made-up pictures, at 96 x 96, is either
trained on or scored. The memory is the peak of all its processes' private memory together.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image
from timing import machine

from fedsys.data import Data

SIDE = 96
CLASSES = 10
# The network is as narrow as it can be, as only the data is measured.
RUN = ["rounds=1", "workers=2", "model.name=cnn", "model.width=0.01", f"data.image_size={SIDE}"]


def write_pictures(root, count):
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
    for number in range(count):
        picture = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        picture.save(root / str(number % CLASSES) / f"{number}.jpg")


def seconds_to_load(root):
    started = time.perf_counter()
    Data(name="folder", path=root, image_size=SIDE).load(0)
    return time.perf_counter() - started


def private_bytes(run):
    total = 0
    for process in [run, *run.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().uss
    return total


def peak_megabytes(root, out):
    command = [sys.executable, "-m", "fedsys", "run", "quickstart", *RUN, "--out", out]
    peak = 0
    data = ["data.name=folder", f"data.path={root}"]
    with psutil.Popen([*command, *data], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, private_bytes(run))
            time.sleep(1)
    if not Path(out, "summary.json").exists():
        sys.exit("The run failed.")
    return peak / 1e6


def main():
    print(machine())
    peaks = []
    for count in map(int, sys.argv[1:] or (5000, 50_000)):
        with TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            root = Path(scratch, "pictures")
            write_pictures(root, count)
            decoding = seconds_to_load(root)
            reading = seconds_to_load(root)
            peaks.append(peak_megabytes(root, Path(scratch, "run")))
        print(
            f"{count:,} pictures: decoded in {decoding:.1f} s, read again in {reading:.2f} s, "
            f"{peaks[-1]:,.0f} MB of private memory"
        )
    print(f"The memory grew by {peaks[-1] - peaks[0]:,.0f} MB")


if __name__ == "__main__":
    main()
