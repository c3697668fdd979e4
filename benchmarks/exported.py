"""A spiking run's C file beside its conventional twin in onnxruntime, on one core.

python benchmarks/exported.py RUN [KEY=VALUE]...

Each job takes one test picture at a time. In a turn they all get the same few, and the turns cover
the test set. The twin is not trained, as its time does not depend on its weights.
"""

import ctypes
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from timing import machine, speedup

import fedsys
from fedsys.app.saved import evaluation_layer, open_with_data
from fedsys.exporting.onnx_files import WHOLE, build_onnx, open_session
from fedsys.exporting.onnx_int8 import quantise_onnx
from fedsys.models import MODELS

TURN = 30
TWIN = "twin, onnxruntime"


def build_twin(model, task):
    name = model.name.removeprefix("spiking-")
    kind = next(kind for kind in MODELS if kind.model_fields["name"].default == name)
    twin = kind(width=model.width, pool=model.pool, shift=model.norm == "tdbn")
    return build_onnx(twin.build(task).eval(), task, {})[WHOLE]


def compile_model(folder, flag="-march=native", early=False):
    """A function from a picture's bytes to its class."""
    path = folder / f"model{flag}.so"
    if not path.exists():
        command = ["cc", "-O2", "-shared", "-fPIC", flag, folder / "model.c", "-o", path]
        subprocess.run(command, check=True)
    library = ctypes.CDLL(path)
    if not early:
        return library.model_classify
    lead = int(re.search(r"MODEL_SURE_LEAD (\d+)", (folder / "model.h").read_text())[1])
    return lambda pixels: library.model_classify_early(pixels, lead, None)


def take_turns(function, inputs):
    """For each few inputs, the seconds of a call. They are this thread's own, and so leave out
    those in which another process had the core.
    """
    function(inputs[0])
    for first in range(0, len(inputs), TURN):
        few = inputs[first : first + TURN]
        start = time.thread_time()
        for one in few:
            function(one)
        yield (time.thread_time() - start) / len(few)


def main(run, *words):
    torch.set_num_threads(1)
    classifier, experiment, dataset = open_with_data(run, evaluation_layer(words))
    images = experiment.eval.images(dataset)
    images = images[np.random.default_rng(0).permutation(len(images))]
    pixels = [sample.astype(np.uint8).tobytes() for sample in images.pixels]
    feeds = [{"images": one.contiguous().numpy()} for one in images.tensors()[0].split(1)]

    def in_onnxruntime(file):
        session = open_session(file)
        return take_turns(lambda feed: session.run(None, feed), feeds)

    twin = build_twin(experiment.model, classifier.task)
    calibration = [dataset.train.subsampled(64).tensors()[0]]
    spiking = build_onnx(fedsys.load(run), classifier.task, {})[WHOLE]
    jobs = {
        TWIN: in_onnxruntime(twin),
        "twin, onnxruntime, int8": in_onnxruntime(quantise_onnx(twin, calibration)),
        "spiking, onnxruntime": in_onnxruntime(spiking),
    }
    with TemporaryDirectory() as name:
        whole, pruned = Path(name, "whole"), Path(name, "pruned")
        report = fedsys.export(run, whole, words, format="c")  # which prints the accuracies
        jobs["C, portable"] = take_turns(compile_model(whole, "-DMODEL_PORTABLE"), pixels)
        jobs["C"] = take_turns(compile_model(whole), pixels)
        if "early_steps" in report:  # so it has validation data
            jobs["C, early"] = take_turns(compile_model(whole, early=True), pixels)
            fedsys.export(run, pruned, words, format="c-pruned")
            jobs["C, pruned"] = take_turns(compile_model(pruned), pixels)
            jobs["C, pruned, early"] = take_turns(compile_model(pruned, early=True), pixels)

    turns = list(zip(*jobs.values(), strict=True))
    seconds = dict(zip(jobs, zip(*turns, strict=True), strict=True))
    print(machine())
    for name, times in seconds.items():
        each = 1000 * statistics.median(times)
        print(f"{name:25} {each:6.3f} ms   {speedup(seconds[TWIN], times)} as fast as the twin")


if __name__ == "__main__":
    main(*sys.argv[1:])
