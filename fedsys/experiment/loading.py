"""Loads an experiment's data, says what was read, and fits the experiment to it."""

from collections import Counter
from typing import Any, Literal

import numpy as np

from fedsys.data import Dataset
from fedsys.data.dataset import describe_dataset
from fedsys.data.names import find_alarm
from fedsys.data.readers.base import VERSION
from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, read_yaml, to_layer
from fedsys.experiment.private import refuse_telling_data
from fedsys.experiment.resolution import override
from fedsys.experiment.schema import Experiment
from fedsys.models import MLP, SpikingMLP, Task
from fedsys.runs.folder import RunFolder
from fedsys.system.plugins import is_own
from fedsys.system.terminal import log, printable
from fedsys.tasks.alarms import FALSE_ALARMS
from fedsys.tasks.base import derive_task

READER = "data.reader_version"
MAX_COUNTED = 1000
"""The clients whose classes a summary lists."""
REASONS_NAMED = 20
PICTURE_AUGMENTATIONS = {"flip": False, "gamma": 1, "rotate": 0, "zoom": 0, "shift": 0}


def recorded_config(folder: RunFolder) -> FlatConfig:
    """A run's settings. One that does not say how it read its data is from the first release."""
    return {READER: "1"} | to_layer(read_yaml(folder.config), folder.config)


def keep_recorded_rules(experiment: Experiment, folder: RunFolder | None = None) -> Experiment:
    """The experiment, reading its data by the older rules that the run in `folder` may have."""
    version = folder and folder.config.exists() and recorded_config(folder)[READER]
    is_older = version and version != str(VERSION)
    return override(experiment, {READER: version}) if is_older else experiment


def load_data(
    experiment: Experiment,
    unsplit: Literal["split", "test"] = "split",
    describe: bool = True,
    reasons: int | None = REASONS_NAMED,
) -> Dataset:
    """It says what was read, and gives so many `reasons` for skipping files."""
    dataset = experiment.load_data(unsplit)
    for line in describe_dataset(dataset) if describe else ():
        log.info("%s", printable(line))
    warn_about(dataset, reasons)
    experiment.eval.images(dataset)
    return dataset


def warn_about(dataset: Dataset, reasons: int | None = None) -> None:
    for warning in dataset.remarks.warnings[:reasons]:
        log.warning("Warning: %s", printable(warning))
    counts = Counter(dataset.skipped)
    for reason, count in list(counts.items())[:reasons]:
        log.warning("Skipped: %s%s", printable(reason), f" ({count:,} times)" if count > 1 else "")
    if counts:
        rest = " `fedsys data` names them all." if reasons and len(counts) > reasons else ""
        kind = "picture" if dataset.train.are_pictures else "file"
        log.warning("%d %s(s) skipped.%s", len(dataset.skipped), kind, rest)


def fit_to_data(experiment: Experiment, dataset: Dataset) -> Experiment:
    """With the settings that the data leaves no choice in, and those that its reader chose."""
    if experiment.is_private:
        refuse_telling_data(experiment, dataset)
    if dataset.targets == "classes":
        _refuse_one_class(experiment, dataset)
        _refuse_unclear_alarm(experiment, dataset.classes)
    _check_rows(experiment, derive_task(dataset))
    _refuse_unfilled(experiment, dataset)
    forced = _for_time(experiment, derive_task(dataset))
    if forced and override(experiment, forced) != experiment:
        steps = forced["model.steps"]
        log.info("The samples go in as they are: encoder.name=none model.steps=%d", steps)
    owners = len(experiment.partition.client_owners(dataset.train))
    if owners and owners != experiment.partition.clients:
        log.info("Each owner is a client: partition.clients=%d", owners)
        forced["partition.clients"] = owners
    if dataset.train and experiment.data.rules.strict:  # devices may hold another form
        refuse_without_effect(experiment.data.without_effect(dataset))
    forced |= dataset.remarks.settled
    return override(experiment, forced) if forced else experiment


def refuse_without_effect(settings: list[str]) -> None:
    if settings:
        raise InputError(
            f"Nothing reads data.{settings[0]}, as nothing in this data is of the form or name "
            f"that it is for. Remove it, or set data.{settings[0]}=null."
        )


def _check_rows(experiment: Experiment, task: Task) -> None:
    if not task.has_rows:
        return
    model, encoder = experiment.model, experiment.encoder
    if not (is_own(model.name) or isinstance(model, MLP | SpikingMLP)):
        raise InputError(
            f"{model.name} is not for rows of features. Set model.name=mlp or spiking-mlp, or "
            "save pictures as N x H x W x C."
        )
    if encoder and encoder.name in ("nrfe", "gaussian", "none"):
        raise InputError(f"encoder.name={encoder.name} is not for rows. Set encoder.name=direct.")
    for name, neutral in (PICTURE_AUGMENTATIONS | {"webp": False}).items():
        if getattr(experiment.train, name) != neutral:
            raise InputError(f"train.{name} is for pictures, not rows. Set it to {neutral}.")


def _refuse_unfilled(experiment: Experiment, dataset: Dataset) -> None:
    """It is the scaling that fills a row's gaps. A user's model may have a way of its own."""
    if getattr(experiment.model, "standardise", True) or is_own(experiment.model.name):
        return
    parts = filter(None, (dataset.train, dataset.validation, dataset.test))
    if any(np.isnan(chunk).any() for part in parts for chunk in part.chunks()):
        raise InputError(
            "The rows have gaps or new categories, which only the scaling fills. Fill them, or "
            "set model.standardise=true."
        )


def _for_time(experiment: Experiment, task: Task) -> FlatConfig:
    """A sample's time axis goes to the network's steps, with no encoder."""
    if not task.frames:
        if experiment.encoder and experiment.encoder.name == "none":
            raise InputError("encoder.name=none is for event frames. Pictures need an encoder.")
        return {}
    if experiment.train.webp:
        raise InputError("train.webp is for pictures, not frames or time series. Switch it off.")
    for name, neutral in PICTURE_AUGMENTATIONS.items():
        if not task.side and getattr(experiment.train, name) != neutral:
            raise InputError(f"train.{name} is for pictures, not time series. Set it to {neutral}.")
    is_spiking = experiment.model.kind == "spiking"
    return {"encoder.name": "none", "model.steps": task.frames} if is_spiking else {}


def _refuse_one_class(experiment: Experiment, dataset: Dataset) -> None:
    labels = np.unique(dataset.train.labels)
    if len(labels) == 1 and not experiment.data.rules.allows_one_class:
        remedy = "`fedsys data` shows what is read."
        if experiment.data.name == "fire":
            remedy = "Name the folder of fires fire/, or set data.name=folder."
        raise InputError(
            f"Every training sample is of the class {dataset.classes[labels[0]]}, so there is "
            f"nothing to learn. {remedy}"
        )


def _refuse_unclear_alarm(experiment: Experiment, classes: tuple[str, ...]) -> None:
    has_threshold = experiment.data.validation and experiment.eval.false_alarms is not None
    if len(classes) != 2 or not has_threshold or not experiment.data.rules.strict:
        return
    first, second = classes
    if find_alarm(classes) == 0:
        raise InputError(
            f"The alarm would be raised for {second}, as that is the second of data.classes. To "
            f"raise it for {first}, set data.classes=[{second},{first}]."
        )
    if not experiment.has_alarm(classes) and experiment.eval.false_alarms != FALSE_ALARMS:
        raise InputError(
            f"eval.false_alarms needs an alarm, and that could be {first} or {second}. List it "
            f"last in data.classes, as in data.classes=[{first},{second}]."
        )


def class_counts(experiment: Experiment, dataset: Dataset) -> np.ndarray:
    """Clients x classes. Samples that have no class count as one."""
    classes = len(dataset.classes) if dataset.train.labels.ndim == 1 else 1
    shares = experiment.shares(dataset)
    holders = np.repeat(np.arange(len(shares)), list(map(len, shares)))
    cells = holders * classes + dataset.train.strata[np.concatenate(shares)]
    return np.bincount(cells, minlength=len(shares) * classes).reshape(-1, classes)


def describe_data(experiment: Experiment, dataset: Dataset) -> dict[str, Any]:
    """For the summary. Devices with their own pictures do not say what classes they hold."""
    about: dict[str, Any] = {"data": experiment.fingerprint(dataset), "classes": dataset.classes}
    about["headline"] = experiment.headline
    if dataset.columns:
        about["columns"] = [column.name for column in dataset.columns]
    if experiment.is_private:
        return about
    about["reading"] = [*describe_dataset(dataset), *dataset.remarks.warnings]
    if dataset.train and dataset.train.labels.ndim == 1:
        about["class_counts"] = class_counts(experiment, dataset)[:MAX_COUNTED].tolist()
    if owners := experiment.partition.client_owners(dataset.train):
        about["owners"] = owners
    return about
