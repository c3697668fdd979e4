"""What comes before round 1: every check, then the run folder."""

import logging
import shlex
from pathlib import Path

from fedsys.app.experiment import Experiment, task_of
from fedsys.data import Dataset
from fedsys.hardware import pick_device
from fedsys.runs import RunFolder

log = logging.getLogger("fedsys")


def start(experiment: Experiment, name: str, out: Path | None) -> tuple[Dataset, RunFolder]:
    """Raises InputError, and leaves no folder, if the experiment cannot run."""
    experiment.check_clients()
    device = pick_device(experiment.train.device)
    dataset = experiment.data.load(experiment.seed)
    clients = len(experiment.shares(dataset))
    weights = sum(p.numel() for p in experiment.initial_network(task_of(dataset)).parameters())
    folder = RunFolder.create(out, name, experiment.as_config())
    log.info(
        f"{experiment.model.name} ({weights:,} parameters) on {experiment.data.name} "
        f"({len(dataset.train):,} images), {clients} client(s), {device.type}"
    )
    log.info("Curves: tensorboard --logdir %s", shlex.quote(str(folder.path)))
    return dataset, folder
