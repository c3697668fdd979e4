"""A picture's time, and `fedsys watch` on a minute and on an hour of video. It needs no torch.

    taskset -c 0 python benchmarks/watching.py fire.onnx fire-96.zip

Each minute shows a test picture a second, and those from second 30 to 40 are of fire.
"""

import csv
import io
import json
import random
import subprocess
import sys
import time
import timeit
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import av
import psutil
from PIL import Image

from fedsys.watching.detector import open_onnx

RATE = 8


def draw_minute(path):
    with ZipFile(path) as archive:
        rows = list(csv.DictReader(io.TextIOWrapper(archive.open("index.csv"))))
        random.Random(0).shuffle(rows)
        quiet, fires = (
            [row["path"] for row in rows if (row["label"], row["split"]) == (label, "test")]
            for label in ("no_fire", "fire")
        )
        names = quiet[:30] + fires[:10] + quiet[30:50]
        return [Image.open(archive.open(name)).convert("RGB") for name in names]


def write_clip(path, pictures):
    with av.open(path, "w") as clip:
        options = {"preset": "ultrafast", "crf": "18"}
        stream = clip.add_stream("libx264", RATE, options, width=96, height=96)
        for picture in pictures:
            for _ in range(RATE):
                clip.mux(stream.encode(av.VideoFrame.from_image(picture)))
        clip.mux(stream.encode())


def watch(*words):
    """The alarms, and the resident megabytes as it went."""
    command = [sys.executable, "-m", "fedsys", "watch", *words]
    process, sizes = psutil.Popen(command, stdout=subprocess.PIPE), []
    with suppress(psutil.NoSuchProcess):
        while process.poll() is None:
            sizes.append(process.memory_info().rss / 1e6)
            time.sleep(0.5)
    return list(map(json.loads, process.stdout)), sizes


def main(model, data):
    minute, network = draw_minute(data), open_onnx(Path(model))
    seconds = timeit.repeat(
        lambda: network.classify(minute[0]), timer=time.process_time, number=1, repeat=100
    )
    print(f"A picture takes {1000 * median(seconds):.1f} ms of processor time.")
    with TemporaryDirectory() as scratch:
        clip = f"{scratch}/clip.mkv"
        write_clip(clip, minute)
        print("The minute:", *watch(model, clip)[0])
        write_clip(clip, minute * 60)
        alarms, sizes = watch(model, clip, "--rate", "1")
    print(f"The hour: {len(alarms)} alarms, at the seconds", {a["time"] % 60 for a in alarms})
    print("MB after each tenth:", *(f"{sizes[len(sizes) * n // 10]:.1f}" for n in range(1, 10)))


if __name__ == "__main__":
    main(*sys.argv[1:])
