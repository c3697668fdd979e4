"""What comes before round 1: every check, then the run folder."""

import logging
import shlex
from collections import Counter
from pathlib import Path
from typing import Literal

from attacks.settings import Attack
from fedsys.app.assembly import Assembly
from fedsys.app.config import assemble
from fedsys.app.experiment import Experiment, task_of
from fedsys.app.layers import flatten
from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.hardware import pick_device
from fedsys.models import Task
from fedsys.runs import RunFolder

log = logging.getLogger("fedsys")


def load_data(experiment: Experiment, unsplit: Literal["split", "test"] = "split") -> Dataset:
    dataset = experiment.data.load(experiment.seed, unsplit)
    for reason, count in Counter(dataset.skipped).items():
        log.warning("Skipped: %s%s", reason, f" ({count} times)" if count > 1 else "")
    if dataset.skipped:
        log.warning("%d picture(s) skipped.", len(dataset.skipped))
    experiment.eval.images(dataset)
    return dataset


def start(
    experiment: Experiment, dataset: Dataset, volumes: dict[int, int], name: str, out: Path | None
) -> tuple[Experiment, RunFolder]:
    """Raises InputError, and leaves no folder, if the experiment cannot run on this data."""
    task, device = task_of(dataset), pick_device(experiment.train.device)
    experiment = _fitted_to_frames(experiment, task)
    model = experiment.initial_network(task)
    Assembly(experiment, task, model, {number: number for number in volumes}).fit(
        volumes, strict=True
    )
    folder = RunFolder.create(out, name, experiment.as_config())

    weights = sum(weight.numel() for weight in model.parameters())
    log.info(
        f"{experiment.model.name} ({weights:,} parameters) on {experiment.data.name}: "
        f"{len(volumes)} client(s) with {sum(volumes.values()):,} images, {device.type}"
    )
    if isinstance(attack := experiment.attack, Attack):
        attackers = sorted(attack.attackers(experiment.partition.clients, experiment.seed))
        log.info("Attackers (%s): clients %s", attack.name, attackers)
    log.info("Curves: tensorboard --logdir %s", shlex.quote(str(folder.path)))
    return experiment, folder


def _fitted_to_frames(experiment: Experiment, task: Task) -> Experiment:
    if not task.frames:
        if experiment.encoder and experiment.encoder.name == "none":
            raise InputError("encoder.name=none is for event frames. Pictures need an encoder.")
        return experiment
    if experiment.model.kind != "spiking":
        raise InputError("Event frames need a spiking network. Set model.name=spiking-cnn.")
    log.info("Event frames go in as they are: encoder.name=none model.steps=%d", task.frames)
    frames = {"encoder.name": "none", "model.steps": task.frames}
    return assemble(flatten(experiment.as_config()), frames)
