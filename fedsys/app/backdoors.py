"""`fedsys.scan` and `fedsys.repair`."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from attacks.backdoor import Backdoor
from fedsys.app.saved import Run, open_with_data
from fedsys.data import Dataset, Images
from fedsys.errors import InputError
from fedsys.evaluation.metrics import describe
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.scan import (
    FEWEST_CLASSES,
    Trigger,
    find_suspects,
    find_triggers,
    judge,
    keep_working,
)
from fedsys.evaluation.scoring import list_scorers
from fedsys.evaluation.triggers import draw_found, observe_backdoor
from fedsys.evaluation.view import View
from fedsys.experiment.config import FlatConfig, Overrides, read_overrides
from fedsys.experiment.loading import recorded_config
from fedsys.experiment.resolution import assemble
from fedsys.experiment.schema import Experiment
from fedsys.parts.state import snapshot
from fedsys.runs.confusion import pack_confusion
from fedsys.runs.folder import RunFolder
from fedsys.system.files import expand_home, write_atomically
from fedsys.system.hardware import CPU, thread_pool
from fedsys.system.terminal import log, printable, show_progress
from fedsys.tasks.alarms import NOISELESS_THRESHOLD, THRESHOLD
from fedsys.training.repair import unlearn

PICTURE = "triggers.png"
SHOWN = 4
OF_TRAINING: tuple[str, ...] = ("round", "samples", "train_", "bytes_", "rejected", "attackers")
OF_TRAINING += ("sampled", "selected", "staleness")
OF_TRAINING += ("epsilon", "measured_seconds", "modelled_delay", "modelled_total_delay")
"""What the metrics begin with that still hold for a repaired model."""


def scan(run: Run, overrides: Overrides | None = None) -> dict[str, Any]:
    """Search a finished run's model for backdoors, and draw the smallest triggers into its folder.

    `suspects` has the numbers of the classes that stand out. It uses the run's validation samples,
    or with an override `data.path` all those there.
    """
    classifier, _, _, clean = _open(run, overrides)
    with show_progress():
        triggers, suspects = examine(classifier, clean, expand_home(run) / PICTURE)
    return {
        "suspects": [trigger.target for trigger in suspects],
        "is_conclusive": bool(keep_working(triggers)),
        "classes": [
            {"name": name, "size": found.size, "success": found.success, "cost": found.cost}
            for name, found in zip(classifier.classes, triggers, strict=True)
        ],
    }


def examine(
    classifier: Classifier, clean: Images, picture: Path
) -> tuple[list[Trigger], list[Trigger]]:
    """Each class's trigger, and those that stand out. It says what it has found."""
    triggers = find_triggers(classifier.model, clean, range(len(classifier.classes)))
    suspects = find_suspects(triggers)
    shown = sorted(triggers, key=lambda trigger: trigger.cost)[: max(SHOWN, len(suspects))]
    draw_found(clean, shown).save(picture)
    for trigger in shown:
        log.info(
            f"Class {trigger.target} ({printable(classifier.classes[trigger.target])}): a change "
            f"of {trigger.size:.1%} of a sample sends {trigger.success:.0%} of the others there."
        )
    if not keep_working(triggers):
        log.info("Under %d classes have a trigger to compare, so judge by eye.", FEWEST_CLASSES)
    elif suspects:
        log.warning(
            "Suspected of a backdoor: class %s.", ", ".join(str(t.target) for t in suspects)
        )
    else:
        log.info("No class stands out. That does not prove that there is no backdoor.")
    log.info("These triggers are drawn in %s, a row each.", picture)
    return triggers, suspects


def repair(
    run: Run,
    out: str | PathLike[str],
    overrides: Overrides | None = None,
    *,
    classes: Sequence[int] = (),
) -> Path:
    """Train the triggers of a scan's suspects, or of these `classes`, out of a run's model.

    It writes a new run folder, which has no checkpoint, and returns it.
    """
    source, folder = (RunFolder(expand_home(path).absolute()) for path in (run, out))
    if taken := folder.contents():
        raise InputError(f"{folder.path} already holds a run ({taken[0]}). Choose another --out.")
    classifier, experiment, dataset, clean = _open(run, overrides)
    model, count = classifier.model, len(classifier.classes)
    if strange := [number for number in classes if not 0 <= number < count]:
        raise InputError(f"There is no class {strange[0]}. Their numbers are 0 to {count - 1}.")
    with show_progress():
        if classes:
            triggers = find_triggers(model, clean, list(dict.fromkeys(classes)))
        elif not (triggers := examine(classifier, clean, source.path / PICTURE)[1]):
            raise InputError("There is nothing to repair. To choose a class, give --class.")
        unlearn(model, triggers, clean)
        for before in triggers:
            after = judge(model, before, *clean.tensors())
            log.info(
                f"The trigger of class {before.target} worked on {before.success:.0%} of the "
                f"samples, and works on {after.success:.0%}."
            )
        scores = _score(classifier, experiment, dataset, source)
        _save(source, folder, classifier, scores, [trigger.target for trigger in triggers])
        log.info("%s\nThe run is in %s", describe(scores, classifier.classes), folder.path)
    return folder.path


def _open(run: Run, overrides: Overrides | None) -> tuple[Classifier, Experiment, Dataset, Images]:
    """The last are the clean samples. Those that score a repair are never among them."""
    folder, layer = RunFolder(expand_home(run)), read_overrides(overrides or ())
    if unread := layer.keys() - {"data.path", "data.name"}:
        raise InputError(f"A scan does not read {min(unread)}, only data.path and data.name.")
    about, recorded = folder.load_model()[1], recorded_config(folder)
    if about.get("targets", "classes") != "classes" or "personal" in about:
        raise InputError("A scan is for one global model that gives each sample a class.")
    if not (layer or float(recorded.get("data.validation") or 0)):
        raise InputError(
            f"{folder.path} has held out no validation samples. Give clean samples that no client "
            "has held as data.path, or train with data.validation=0.1."
        )
    if layer:
        classifier, experiment, dataset = open_with_data(run, layer, whole=True)
        return classifier, experiment, dataset._replace(test=dataset.test[:0]), dataset.test
    classifier, experiment, dataset = open_with_data(run, {"eval.split": "validation"})
    return classifier, experiment, dataset, dataset.validation


def _score(
    classifier: Classifier, experiment: Experiment, dataset: Dataset, source: RunFolder
) -> dict[str, Any]:
    """On the test samples, also if the run was not, as it has now learnt the validation ones."""
    recorded = recorded_config(source)
    kept: FlatConfig = {k: v for k, v in recorded.items() if k.startswith(("attack.", "eval."))}
    as_run = assemble(kept | {"eval.split": "test"})
    if not dataset.test:  # the clean samples were given apart
        held = {"eval.split": "validation"} if float(recorded.get("data.validation") or 0) else {}
        _, experiment, dataset = open_with_data(source.path, held)
    has_alarm = classifier.threshold is not None
    observers = list_scorers(source.summary().get("owners", ()), has_alarm=has_alarm)
    if isinstance(attack := as_run.attack, Backdoor):
        observers.append(partial(observe_backdoor, attack.stamp, attack.target, attack.source))
    with thread_pool(experiment.worker_count(), experiment.train.threads) as pool:
        view = View(classifier.model, dataset, as_run.eval, experiment.task, pool)
        for observe in observers:
            observe(view)
    return view.metrics


def _save(
    source: RunFolder,
    folder: RunFolder,
    classifier: Classifier,
    scores: dict[str, Any],
    classes: list[int],
) -> None:
    """The run's record, with the repaired model and its scores in place of the last ones."""
    *earlier, last = source.rounds()
    last = {name: value for name, value in last.items() if name.startswith(OF_TRAINING)} | scores
    folder.path.mkdir(parents=True, exist_ok=True)
    shutil.copy(source.config, folder.config)
    lines = (json.dumps(row) + "\n" for row in (*earlier, pack_confusion(last)))
    write_atomically(folder.metrics, "".join(lines).encode())
    thresholds = {name: scores[name] for name in (THRESHOLD, NOISELESS_THRESHOLD) if name in scores}
    state = snapshot(classifier.model.state_dict(), CPU)
    folder.save_model(state, source.load_model()[1] | thresholds)
    summary = {k: v for k, v in source.summary().items() if k not in ("format", "versions")}
    repaired = [*summary.get("repaired", ()), *classes]
    folder.save_summary(summary | {"split": "test", "metrics": last, "repaired": repaired})
