"""Whether an experiment may go on in the folder of an earlier start, and from where."""

from fedsys.data import Dataset
from fedsys.data.names import abridge
from fedsys.errors import InputError
from fedsys.experiment.config import flatten
from fedsys.experiment.loading import keep_recorded_rules
from fedsys.experiment.resolution import override, resolve
from fedsys.experiment.schema import Experiment
from fedsys.runs import older
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.folder import RunFolder, load_tensors
from fedsys.runs.memory import Memory
from fedsys.system.hardware import pick_device
from fedsys.system.terminal import log
from fedsys.training import Scaffold

HARMLESS = {"workers", "gpus_per_worker", "checkpoint.every", "eval.every", "deploy.timeout"}
HARMLESS |= {"checkpoint.allow_edits", "deploy.scan"}
HARMLESS |= {"data.path", "data.test_path"}  # the data may move: its fingerprint is what counts


def load_checkpoint(experiment: Experiment, folder: RunFolder) -> Checkpoint | None:
    if not folder.checkpoint.exists():
        return None
    tensors, fields = load_tensors(folder.checkpoint, "checkpoint")
    if older.is_older(fields):
        config = flatten(experiment.as_config())
        scaffold = isinstance(experiment.algorithm, Scaffold)
        return older.upgrade(folder, tensors, fields, config, experiment.list_attackers(), scaffold)
    return Checkpoint.read(folder, tensors, fields)


def plan_resume(
    experiment: Experiment, dataset: Dataset, folder: RunFolder, simulated: bool = True
) -> tuple[Experiment, int]:
    """The experiment to go on with, and the rounds that are done. It writes nothing."""
    summary = folder.summary() if folder.finished else None  # a newer format is named first
    saved = load_checkpoint(experiment, folder)
    earlier = keep_recorded_rules(resolve(folder.config), folder)
    done = saved.round if saved else earlier.rounds if summary else 0
    _refuse_changes(earlier, experiment, folder, _fewest_rounds(earlier, done, folder), simulated)
    if saved and earlier.is_private and experiment.rounds > earlier.rounds:
        raise InputError(
            f"{folder.path} spends all of privacy.epsilon in {earlier.rounds} round(s), so rounds "
            "cannot be raised. A new run from its model, with model.init, spends a budget again."
        )
    if summary and not saved and experiment.rounds > done:
        raise InputError(
            f"{folder.path} has no checkpoint left to go on from. Start a new run from its "
            "model, with model.init."
        )
    known = saved.data if saved else summary and summary["data"]
    if known and known != experiment.fingerprint(dataset):
        raise InputError(f"Cannot resume {folder.path}: data.path holds other data than it did.")
    if saved and not (summary and done == experiment.rounds):
        _check_metrics(folder, saved.round, nothing_left=saved.round >= experiment.rounds)
        _check_states(folder, saved, simulated)

    for part, code in experiment.plugin_digests().items():
        if done and folder.parts().get(part, code) != code:
            edited = f"{part}, or its module, has been edited since {folder.path} began."
            if not experiment.checkpoint.allow_edits:
                raise InputError(
                    f"{edited} Delete that folder to run it again. Or, if the edit does not alter "
                    "the result, set checkpoint.allow_edits=true."
                )
            log.info("%s", edited)

    ends = tuple(end for end in earlier.train.earlier_ends or () if end < experiment.rounds)
    if done and experiment.rounds > earlier.rounds and "earlier_ends" not in earlier.train.idle():
        ends = (*ends, earlier.rounds)
        log.info(
            f"Up to round {earlier.rounds} the learning rate keeps to its schedule, so the result "
            f"is not that of a run that was started with rounds={experiment.rounds}."
        )
    return override(experiment, {"train.earlier_ends": ends}) if ends else experiment, done


def _fewest_rounds(earlier: Experiment, done: int, folder: RunFolder) -> int:
    """The shortest run that the rounds which are done could be the start of."""
    if done and earlier.train.schedule == "cosine":
        ends = (*(earlier.train.earlier_ends or ()), earlier.rounds)
        return min(end for end in ends if end >= done)
    scored = any(row["round"] == done and earlier.headline in row for row in folder.rounds())
    scored = scored and not earlier.is_personal  # their models are saved only in a last round
    return done if scored or done == earlier.rounds else done + 1


def _refuse_changes(
    earlier: Experiment,
    experiment: Experiment,
    folder: RunFolder,
    fewest_rounds: int,
    simulated: bool,
) -> None:
    before, now = flatten(earlier.as_config()), flatten(experiment.as_config())
    allowed = HARMLESS | ({"rounds"} if experiment.rounds >= fewest_rounds else set())
    if pick_device(experiment.train.device).type == "cpu":
        allowed.add("model.triton")  # nothing reads it here, and its default was once false
    if not experiment.train.earlier_ends:
        allowed.add("train.earlier_ends")
    # In a simulation no number means one, which is what formats 1 and 2 have recorded.
    if not simulated or (earlier.deploy.min_replies or 1) == (experiment.deploy.min_replies or 1):
        allowed.add("deploy.min_replies")
    if not simulated:  # it changes only the rounding, and devices hold it to the signed settings
        allowed.add("privacy.secure_sum")
    if changes := [
        f"{key} was {before[key]} and is now {now[key]}"
        for key in before
        if key in now and key not in allowed and before[key] != now[key]
    ]:
        raise InputError(
            f"Cannot resume {folder.path}: {'; '.join(changes)}. That would alter the result. "
            "Undo it, or choose another --out."
        )


def _check_metrics(folder: RunFolder, done: int, nothing_left: bool) -> None:
    missing = sorted(set(range(1, done + 1)) - {row["round"] for row in folder.rounds()})
    problem = f"{folder.metrics} lacks round(s) {abridge(missing)}"
    if nothing_left and done in missing:
        raise InputError(f"{problem}, and so the run's result. Copy it again, or raise rounds.")
    if missing:
        log.warning(
            "Warning: %s. The model will be that of an unbroken run, but the curves will lack "
            "them, and the summary will have no totals.",
            problem,
        )


def _check_states(folder: RunFolder, saved: Checkpoint, simulated: bool) -> None:
    """Refuse to go on to another model than the unbroken run's. Real devices keep their own."""
    listed = {folder.by_client: saved.by_client, folder.clients: saved.clients if simulated else {}}
    for root, written in listed.items():
        for client, (number, checksum) in written.items():
            if Memory(root / client).written(saved.round) != [number, checksum]:
                lost = root / client / f"{number}.safetensors" if number else root / client
                raise InputError(
                    f"Cannot resume: {lost} is missing or damaged, and without that client's state "
                    "the result would be another. Copy it again, or start anew with another --out."
                )
