"""Two rounds with an update of 100 MB, between a real server and a real device.

    python benchmarks/large_update.py

It fails unless the whole update is used, and the device ends with the server's model.
"""

import os
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from three_cameras import Machines

# Nearly all of its 25 million weights are in the hidden dense layer.
SETTINGS = ["model.name=cnn", "data.image_size=224", "data.name=folder", "data.classes=[a,b]"]
SETTINGS += ["partition.clients=1", "rounds=2", "eval.every=2", "train.batches=1"]
SETTINGS += ["train.batch_size=2", "train.lr=0.001"]


def main():
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with TemporaryDirectory() as scratch, Machines(Path(scratch), ["gate"]) as machines:
        home = machines.folder / "devices" / "gate"
        pixels = np.random.default_rng(0).integers(256, size=(10, 224, 224, 3), dtype=np.uint8)
        for number, picture in enumerate(pixels):
            folder = home / "data" / "ab"[number % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"{number}.png")
        machines.start_server()
        machines.register()
        machines.start_device("gate")
        machines.start_run("quickstart", SETTINGS)
        machines.wait_until(machines.finished)

        print(f"Flower {version('flwr')}")
        for row in machines.rounds():
            print(f"{row['bytes_up'] / 1e6:.1f} MB up in a round of {row['round_seconds']:.1f} s")
            assert row["bytes_up"] > 100e6 and not row["rejected"]
        print("Peak memory, MB:", {name: n // 10**6 for name, n in machines.peak_bytes.items()})
        models = (home / "models" / "latest", machines.folder / "run")
        assert len({(folder / "model.safetensors").read_bytes() for folder in models}) == 1


if __name__ == "__main__":
    main()
