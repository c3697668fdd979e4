"""Whether all that a checkpoint counts on is still in its run folder."""

import logging
from typing import Any

from safetensors import SafetensorError

from attacks.base import Attack
from fedsys.data.names import some
from fedsys.errors import InputError
from fedsys.experiment.schema import Experiment
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.memory import Memory

log = logging.getLogger("fedsys")


def check_whole(
    experiment: Experiment, folder: RunFolder, saved: Checkpoint, simulated: bool
) -> None:
    """Refuse to go on to another model than the unbroken run's. Warn of a gap in the record."""
    rows = [row for row in folder.rounds() if row["round"] <= saved.round]
    _check_metrics(rows, folder, saved.round, nothing_left=saved.round >= experiment.rounds)
    if saved.clients is None and simulated:  # real devices keep their state themselves
        _check_unlisted_clients(experiment, folder, saved.round, rows)
    for client, (number, checksum) in (saved.clients or {}).items():
        if Memory(folder.clients / client).written(saved.round) != [number, checksum]:
            raise _lost(folder, f"{client}/{number}.safetensors")


def _check_metrics(
    rows: list[dict[str, Any]], folder: RunFolder, done: int, nothing_left: bool
) -> None:
    missing = sorted(set(range(1, done + 1)) - {row["round"] for row in rows})
    problem = f"{folder.metrics} lacks round(s) {some(missing)}"
    if nothing_left and done in missing:
        raise InputError(f"{problem}, and so the run's result. Copy it again, or raise rounds.")
    if missing:
        log.warning(
            "Warning: %s. The model will be that of an unbroken run, but the curves will lack "
            "them, and the summary will have no totals.",
            problem,
        )


def _check_unlisted_clients(
    experiment: Experiment, folder: RunFolder, done: int, rows: list[dict[str, Any]]
) -> None:
    """The first release's checkpoints do not list the clients' files, so they are inferred."""
    for own in folder.clients.glob("[0-9]*"):
        memory = Memory(own)
        try:
            memory.recall(done + 1)
        except (OSError, SafetensorError):
            number, _ = memory.written(done)
            raise _lost(folder, f"{own.name}/{number}.safetensors") from None

    strategy = experiment.strategy
    training = experiment.train
    codec_remembers = strategy.name == "stc" or getattr(strategy, "error_feedback", False)
    if not (training.momentum or training.batches or codec_remembers):
        return
    prefix = "modelled_device_delay/"
    # A client whose every update was NaN has kept nothing, so only rounds without such count.
    sound = (row for row in rows if not row["rejected"])
    trained = {int(key[len(prefix) :]) for row in sound for key in row if key.startswith(prefix)}
    if isinstance(experiment.attack, Attack):  # some of them do not train
        trained -= set(experiment.attack.attackers(experiment.partition.clients, experiment.seed))
    for client in sorted(trained):
        if not Memory(folder.clients / str(client)).written(done):
            raise _lost(folder, str(client))


def _lost(folder: RunFolder, name: str) -> InputError:
    return InputError(
        f"Cannot resume: {folder.clients / name} is missing or damaged, and without that client's "
        "state the result would be another. Copy it again, or start anew with another --out."
    )
