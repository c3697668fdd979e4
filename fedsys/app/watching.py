"""A finished run's model for `fedsys watch`: in torch, or as the ONNX file that a device gets."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL.Image import Image

from fedsys.app.export import export
from fedsys.app.saved import open_run
from fedsys.errors import InputError
from fedsys.evaluation.view import without_channel
from fedsys.models.isolation import isolate
from fedsys.runs.folder import RunFolder
from fedsys.system.terminal import log
from fedsys.tasks.alarms import NOISELESS_THRESHOLD
from fedsys.watching import ONNX
from fedsys.watching.detector import NEEDS, Network

CHECKED = 64
"""The test samples on which a device's file is compared with the run's model."""


def open_network(run: Path) -> Network:
    """Both halves of a semantic model are on the camera, so there is no channel between them."""
    classifier, _ = open_run(run)
    task, forward = classifier.task, without_channel(classifier.model)
    if task.targets != "classes" or task.frames or not task.side:
        raise InputError(f"{run} has another task. {NEEDS}")

    @torch.no_grad()
    def classify(picture: Image) -> np.ndarray:
        with isolate(classifier.model, 1, "prediction"):
            return forward(classifier.input(picture))[0].float().numpy()

    _, saved = RunFolder(run).load_model()
    threshold = saved.get(NOISELESS_THRESHOLD, classifier.threshold)
    return Network(classify, classifier.classes, threshold)


def export_whole(run: RunFolder, has_data: bool) -> bytes:
    if run.load_model()[1].get("personal"):
        raise InputError("Each device has a model of its own.")
    level = log.level
    log.setLevel(logging.WARNING)  # it would name files that are gone a moment later
    try:
        with TemporaryDirectory() as scratch:
            export(
                run.path, Path(scratch, ONNX), {"eval.max_samples": CHECKED} if has_data else None
            )
            return Path(scratch, ONNX).read_bytes()
    finally:
        log.setLevel(level)
