"""A secure sum among five real devices on loopback: its time, its model, and what the server gets.

    python benchmarks/secure_sum.py PICTURES [KEY=VALUE ...]

PICTURES is a folder or zip with fire/ and no_fire/. In the last run a device is killed after it has
masked its update. The server's copy of the app also writes down each masked update that it gets.
It takes about six minutes on two cores.
"""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file
from timing import machine

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from three_cameras import APP, Machines, deal_pictures

DEVICES = dict.fromkeys("abcde", 1)
SETTINGS = ["partition.clients=5", "act.enabled=false", "strategy.name=fedavg", "eval.every=100"]
SETTINGS += ["data.validation=0", "deploy.timeout=25"]
PLAIN = "privacy.secure_sum=false"
TAP = """
def exchange(*arguments, untapped=exchange):
    answers = untapped(*arguments)
    for name, answer in answers.items() if arguments[3] == MASK else ():
        Path(f"masked-{name}").write_bytes(answer)
    return answers
"""


def run(machines, app, words, watch=lambda: None):
    """Its rounds, and its model."""
    machines.start_run("fire", [*SETTINGS, *words], app)
    while machines.running["run"].poll() is None:
        watch()
        time.sleep(0.02)
    machines.wait_until(machines.finished)
    rows, model = machines.rounds(), load_file(machines.folder / "run/model.safetensors")
    assert not any(row["rejected"] for row in rows)
    shutil.rmtree(machines.folder / "run")
    return rows, model


def main(pictures, *words):
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as scratch, Machines(Path(scratch, "site"), [*DEVICES]) as machines:
        app = shutil.copytree(APP, Path(scratch, "app"), ignore=shutil.ignore_patterns(".*"))
        with (app / "fedsys/runtime/nodes/secure.py").open("a") as file:
            file.write(TAP)
        deal_pictures(Path(pictures), machines.folder, DEVICES)
        machines.start_server()
        machines.register()
        for name in DEVICES:
            machines.start_device(name)
        updates = {}

        def kill_after_masking():
            for name in DEVICES:
                for held in machines.folder.glob(f"devices/{name}/state/*/*/*/sum/member.json"):
                    with suppress(OSError):
                        if name not in updates:
                            updates[name] = load_file(held.with_name("values.safetensors"))[
                                "update"
                            ]
                        is_masked = json.loads(held.read_bytes())["done"] > 2
                        if name == "e" and is_masked and name in machines.running:
                            machines.kill(name)

        timed = [run(machines, app, [*words, "rounds=4", *own])[0] for own in ([PLAIN], [])]
        _, plain = run(machines, app, [*words, "rounds=1", PLAIN])
        _, secure = run(machines, app, [*words, "rounds=1"], kill_after_masking)
        assert "e" not in machines.running
        received = [np.fromfile(path, np.int32) for path in machines.server.glob("masked-*")]
        files = (path for path in machines.server.rglob("*") if path.is_file())
        stored = b"".join(path.read_bytes() for path in files)

    print(machine())
    before, after = (median(row["round_seconds"] for row in rows[1:-1]) for rows in timed)
    print(f"A round: {before:.2f} s plain and {after:.2f} s secure, {after / before:.2f}x")
    print("Bytes up: {:,} plain and {:,} secure".format(*(rows[1]["bytes_up"] for rows in timed)))
    gap = max(np.abs(plain[name] - secure[name]).max() for name in plain)
    print(f"With a device killed after masking, the models differ by at most {gap:.1e}")
    size = len(updates["a"])
    most = max(abs(np.corrcoef(y[:size], x)[0, 1]) for y in received for x in updates.values())
    print(f"Of {len(received)} x {len(updates)} pairs of a masked and a true update, none")
    print(f"correlates by more than {most:.4f}, where chance has a deviation of {size**-0.5:.4f}")
    found = sum(update[size // 2 :][:8].tobytes() in stored for update in updates.values())
    print(f"True updates in the server's folder and database: {found}")


if __name__ == "__main__":
    main(*sys.argv[1:])
