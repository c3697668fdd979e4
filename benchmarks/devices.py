"""The time of a round on three real devices, and each one's memory and install.

    python benchmarks/devices.py PICTURES [KEY=VALUE ...]

PICTURES is a folder or zip with fire/ and no_fire/. The federation is on loopback, with TLS and the
installed Flower's transport. The first round, which starts the devices' training, is left out, and
the run is stopped before the round that would evaluate.
"""

import os
import sys
from importlib.metadata import distribution, version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from timing import machine

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from three_cameras import CAMERAS, Machines, deal_pictures

SETTINGS = ["partition.clients=3", "train.batches=1", "rounds=1000", "eval.every=1000"]
FOR_GPUS = ("nvidia", "cuda", "triton")


def measure(rounds, pictures, overrides):
    with TemporaryDirectory() as scratch, Machines(Path(scratch), list(CAMERAS)) as machines:
        deal_pictures(pictures, machines.folder)
        machines.start_server()
        machines.register()
        for name in CAMERAS:
            machines.start_device(name)
        machines.start_run("fire", SETTINGS + overrides)
        machines.wait_until(lambda: len(machines.rounds()) > rounds)
        rows = machines.rounds()[1 : rounds + 1]
        needed = (machines.folder / "devices/gate/requirements.txt").read_text().splitlines()
    assert not any(row["rejected"] for row in rows)
    seconds = [row["round_seconds"] for row in rows]
    training = median(row["train_seconds"] for row in rows) / len(CAMERAS)
    memory = max(machines.peak_bytes[name] for name in CAMERAS)
    sizes = install_sizes(needed)
    for_gpus = sum(size for name, size in sizes.items() if name.startswith(FOR_GPUS))
    print(
        f"  a round {median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f}, n={rounds}), "
        f"of which a device trains {training:.2f} s\n"
        f"  a device's peak resident memory {memory / 1e6:.0f} MB, "
        f"the server's {machines.peak_bytes['server'] / 1e6:.0f} MB\n"
        f"  a device's install {sum(sizes.values()) / 1e6:.0f} MB in {len(sizes)} packages, "
        f"of which torch {sizes['torch'] / 1e6:.0f} MB, and for GPUs {for_gpus / 1e6:.0f} MB"
    )


def install_sizes(lines):
    """The bytes of each package that those requirements bring, in the versions that are here."""
    sizes, seen = {}, set()
    wanted = [Requirement(line) for line in lines if not line.endswith(".whl")]
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        package = distribution(name)
        sizes[name] = sum(file.size or 0 for file in package.files)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, package.requires or ())
                wanted += [r for r in needs if not r.marker or r.marker.evaluate({"extra": extra})]
    return sizes


def main(pictures, *overrides):
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    print(f"{machine()}, Flower {version('flwr')}")
    measure(25, Path(pictures), list(overrides))


if __name__ == "__main__":
    main(*sys.argv[1:])
