"""Runs the product as a user would."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
TINY = {"rounds": 2, "partition.max_samples": 24, "model.width": 0.25, "data.image_size": 8}
TINY |= {"eval.max_samples": 32, "workers": 1}  # threads only contend, on so little work
TINY_CNN = TINY | {"model.name": "cnn"}
"""For tests of processes and not of networks, as each process would have to load the kernels."""


def words(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def start_cli(*args):
    command = [sys.executable, "-m", "fedsys", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, text=True, **pipes)


def read_metrics(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def model_bytes(run):
    return Path(run, "model.safetensors").read_bytes()


def started_by_this_test():
    """The living processes that inherited this test's marker, whoever their parent now is."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            marker = process.environ().get("FEDSYS_TEST_MARKER")
            if marker == os.environ["FEDSYS_TEST_MARKER"] and process.pid != os.getpid():
                found.append(process)
    return found
