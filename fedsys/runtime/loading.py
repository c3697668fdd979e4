"""Loads an experiment's data, and fits the experiment to it."""

import logging
from collections import Counter
from typing import Any, Literal

import numpy as np

from fedsys.config.experiment import Experiment
from fedsys.config.resolution import changed
from fedsys.config.task import task_of
from fedsys.data import Dataset
from fedsys.errors import InputError

log = logging.getLogger("fedsys")


def load_data(experiment: Experiment, unsplit: Literal["split", "test"] = "split") -> Dataset:
    dataset = experiment.data.load(experiment.seed, unsplit)
    for reason, count in Counter(dataset.skipped).items():
        log.warning("Skipped: %s%s", reason, f" ({count} times)" if count > 1 else "")
    if dataset.skipped:
        log.warning("%d picture(s) skipped.", len(dataset.skipped))
    experiment.eval.images(dataset)
    return dataset


def fitted(experiment: Experiment, dataset: Dataset) -> Experiment:
    """With the settings that event frames leave no choice in."""
    frames = task_of(dataset).frames
    if not frames:
        if experiment.encoder and experiment.encoder.name == "none":
            raise InputError("encoder.name=none is for event frames. Pictures need an encoder.")
        return experiment
    if experiment.model.kind != "spiking":
        raise InputError("Event frames need a spiking network. Set model.name=spiking-cnn.")
    log.info("Event frames go in as they are: encoder.name=none model.steps=%d", frames)
    return changed(experiment, {"encoder.name": "none", "model.steps": frames})


def describe_data(experiment: Experiment, dataset: Dataset) -> dict[str, Any]:
    """For the summary. Devices with their own pictures do not say what classes they hold."""
    about: dict[str, Any] = {"data": dataset.fingerprint(), "classes": dataset.classes}
    if dataset.train:
        labels = (dataset.train.labels[share] for share in experiment.shares(dataset))
        counts = [np.bincount(own, minlength=len(dataset.classes)) for own in labels]
        about["class_counts"] = np.array(counts).tolist()
    return about
