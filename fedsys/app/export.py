"""`fedsys.export`: write a finished run's model for other runtimes, and check what was written."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedsys.app.saved import Client, Run, evaluation_layer, load, open_run, open_with_data
from fedsys.data import Dataset, Images
from fedsys.errors import InputError, unknown
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.view import BATCH
from fedsys.experiment.config import FlatConfig, Overrides
from fedsys.experiment.schema import Experiment
from fedsys.exporting.agreement import Batch, compare, describe_agreement, refuse_disagreement
from fedsys.exporting.base import Exported, Origin, format_bytes
from fedsys.models import Task
from fedsys.models.semantic import SemanticNet
from fedsys.parts.randomness import torch_generator
from fedsys.runs.folder import RunFolder, cannot_write
from fedsys.system.files import expand_home, write_atomically
from fedsys.system.hardware import CPU, thread_pool
from fedsys.system.terminal import log, printable, show_progress
from fedsys.tasks.alarms import NOISELESS_THRESHOLD

ONNX = ("onnx", "onnxruntime", "onnxscript")
FORMATS = {
    "onnx": ("fedsys.exporting.onnx_format:OnnxFiles", ONNX),
    "onnx-int8": ("fedsys.exporting.onnx_format:Int8Files", ONNX),
    "c": ("fedsys.exporting.c.format:CFiles", ()),
    "c-pruned": ("fedsys.exporting.c.format:PrunedCFiles", ()),
    "nir": ("fedsys.exporting.nir_format:NirFile", ("nir",)),
}
"""Each one's class, and the libraries without which that cannot be imported."""
RANDOM_INPUTS = 64
TIMED_SAMPLES = 64
OpenData = Callable[[], tuple[Classifier, Experiment, Dataset]]


class Check(NamedTuple):
    """The samples that a file is tried on."""

    read: Callable[[], Iterable[Batch]]
    size: int
    what: str
    timed: Tensor
    is_real: bool


def export(
    run: Run,
    out: str | Path,
    overrides: Overrides | None = None,
    *,
    format: str = "onnx",
    client: Client = None,
) -> dict[str, Any]:
    """Write the model as `onnx`, `onnx-int8`, `c`, `c-pruned` or `nir`. For C, `out` is a folder.

    It returns the files, how well they agree with the run, and their size, working memory and time.
    The check is on the run's test data, or on what `overrides` names, as in `evaluate`.
    """
    kind = _import_format(format)
    out = expand_home(out)
    for path in kind.name_files(out):
        _refuse_taken(path)
    layer = evaluation_layer(overrides)
    in_file = classifier = open_run(run, client=client)[0]
    if client is None:
        in_file = classifier._replace(threshold=_find_file_threshold(classifier, run, layer))
    thresholds = None
    if (in_file.threshold, classifier.threshold) != (None, None):
        thresholds = (in_file.threshold or 0, classifier.threshold or 0)
    open_data = cache(partial(open_with_data, run, layer, client=client))
    origin = Origin(
        classifier,
        in_file,
        load_copy=partial(load, run, client=client),
        read_training=lambda count: _read_batches(open_data()[2].train.subsampled(count)),
        read_validation=partial(_read_validation, run, layer, client),
    )
    exported = kind(origin, out)
    for path in exported.files:
        _refuse_taken(path)

    with show_progress(), torch.no_grad():
        try:
            check = _check_on_data(open_data)
        except InputError as error:
            if layer:
                raise
            log.info("The check is on random inputs, for want of the run's data: %s", error)
            check = _check_on_noise(exported, classifier.task)
        report = compare(exported.functions, check.read(), classifier.objective, thresholds)
        # No model is sure about noise, so there rounded weights may well tip its answers.
        if check.is_real or not exported.rounds_weights:
            refuse_disagreement(report, check.size, exported.rounds_weights)
        report |= exported.measure(check.timed, check.read())
        _write(exported.files)
        has_channel = isinstance(classifier.model, SemanticNet)
        checked_on, headline = f"{check.size:,} {check.what}", classifier.objective.headline
        for line in describe_agreement(report, checked_on, has_channel, headline):
            log.info("%s", line)
        for line in exported.describe(report):
            log.info("%s", line)
        if in_file.threshold is not None:
            log.info(
                "Raise the alarm where the second logit leads the first by over %.4g. The file "
                "has that as %s.",
                in_file.threshold,
                exported.alarm_name,
            )
    return {"files": list(exported.files)} | report


def _import_format(format: str) -> type[Exported]:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    name, libraries = FORMATS[format]
    if missing := [library for library in libraries if not find_spec(library)]:
        raise InputError(
            f'Export needs {missing[0]}, which is in an extra: pip install ".[export]"'
        )
    return resolve_name(name)


def _read_batches(images: Images) -> Iterator[Batch]:
    for start in range(0, len(images), BATCH):
        yield images[start : start + BATCH].tensors(CPU)


def _read_validation(run: Run, layer: FlatConfig, client: Client) -> Iterable[Batch]:
    """All of them, however short the check is to be."""
    whole = layer | {"eval.split": "validation", "eval.max_samples": None}
    try:
        return _read_batches(open_with_data(run, whole, client=client)[2].validation)
    except InputError:  # if more than the validation data is amiss, the check says so
        return ()


def _check_on_data(open_data: OpenData) -> Check:
    _, experiment, dataset = open_data()
    images = experiment.eval.images(dataset)
    timed, _ = images.subsampled(TIMED_SAMPLES).tensors(CPU)
    what = f"{experiment.eval.split} samples"
    return Check(partial(_read_batches, images), len(images), what, timed, is_real=True)


def _check_on_noise(exported: Exported, task: Task) -> Check:
    noise = torch.rand(RANDOM_INPUTS, *task.input_shape, generator=torch_generator("export"))
    inputs = exported.draw_inputs(noise).to(task.dtype)
    batches = [(batch, None) for batch in inputs.split(BATCH)]
    return Check(lambda: batches, RANDOM_INPUTS, "random inputs", inputs, is_real=False)


def _find_file_threshold(classifier: Classifier, run: Run, layer: FlatConfig) -> float | None:
    """The whole file has no channel, so a threshold from under its noise would not hold."""
    _, saved = RunFolder(expand_home(run)).load_model()
    if NOISELESS_THRESHOLD in saved:
        return saved[NOISELESS_THRESHOLD]
    if classifier.threshold is None or not isinstance(classifier.model, SemanticNet):
        return classifier.threshold
    try:  # a run of format 2 has stored only the one for its channel
        _, experiment, dataset = open_with_data(run, layer | {"eval.split": "validation"})
    except InputError as error:
        raise InputError(f"The file's alarm threshold needs the run's data. {error}") from None
    with thread_pool(1, experiment.train.threads) as pool:
        return experiment.eval.noiseless_threshold(classifier.model, dataset, pool)


def _refuse_taken(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists. Delete it, or choose another --out.")


def _write(files: dict[Path, bytes]) -> None:
    for path, data in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
        except OSError as error:
            raise cannot_write(path, error) from None
        log.info("Wrote %s (%s).", printable(str(path)), format_bytes(len(data)))
