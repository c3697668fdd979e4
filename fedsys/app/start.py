"""What comes before round 1: every check, then the run folder."""

import logging
import shlex
from pathlib import Path

from attacks.settings import Attack
from fedsys.app.assembly import build_strategy
from fedsys.app.experiment import Experiment, task_of
from fedsys.data import Dataset
from fedsys.hardware import pick_device
from fedsys.runs import RunFolder

log = logging.getLogger("fedsys")


def start(experiment: Experiment, name: str, out: Path | None) -> tuple[Dataset, RunFolder]:
    """Raises InputError, and leaves no folder, if the experiment cannot run."""
    device, clients = pick_device(experiment.train.device), experiment.partition.clients
    dataset = load_data(experiment)
    experiment.eval.images(dataset)
    model = experiment.initial_network(task_of(dataset))
    build_strategy(experiment, dataset, model, {number: number for number in range(clients)})
    folder = RunFolder.create(out, name, experiment.as_config())

    weights = sum(weight.numel() for weight in model.parameters())
    log.info(
        f"{experiment.model.name} ({weights:,} parameters) on {experiment.data.name} "
        f"({len(dataset.train):,} images), {clients} client(s), {device.type}"
    )
    if isinstance(attack := experiment.attack, Attack):
        attackers = sorted(attack.attackers(clients, experiment.seed))
        log.info("Attackers (%s): clients %s", attack.name, attackers)
    log.info("Curves: tensorboard --logdir %s", shlex.quote(str(folder.path)))
    return dataset, folder


def load_data(experiment: Experiment) -> Dataset:
    dataset = experiment.data.load(experiment.seed)
    for reason in dataset.skipped:
        log.warning("Skipped: %s", reason)
    if dataset.skipped:
        log.warning("%d picture(s) skipped.", len(dataset.skipped))
    return dataset
