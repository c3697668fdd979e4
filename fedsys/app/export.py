"""`fedsys.export`: write a finished run's model for other runtimes, and check what was written."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedsys.app.saved import Client, Run, evaluation_layer, load, open_run, open_with_data
from fedsys.errors import InputError, unknown
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.view import BATCH
from fedsys.experiment.config import FlatConfig, Overrides
from fedsys.exporting.agreement import Function, compare, describe_agreement, refuse_disagreement
from fedsys.exporting.plain import Deterministic
from fedsys.models.semantic import SemanticNet
from fedsys.parts.randomness import torch_generator
from fedsys.runs.folder import RunFolder, cannot_write
from fedsys.system.files import expand_home, write_atomically
from fedsys.system.hardware import CPU, thread_pool
from fedsys.system.terminal import log, printable, show_progress
from fedsys.tasks.alarms import NOISELESS_THRESHOLD

LIBRARIES = {"onnx": ("onnx", "onnxruntime", "onnxscript"), "nir": ("nir",)}
RANDOM_INPUTS = 64


def export(
    run: Run,
    out: str | Path,
    overrides: Overrides | None = None,
    *,
    format: str = "onnx",
    client: Client = None,
) -> dict[str, Any]:
    """Write the model as ONNX or NIR. It returns the files, and how well they agree with the run.

    The check is on the run's test data, or on what `overrides` names, as in `evaluate`.
    """
    if format not in LIBRARIES:
        raise unknown("format", format, LIBRARIES)
    if missing := [name for name in LIBRARIES[format] if not find_spec(name)]:
        raise InputError(
            f'Export needs {missing[0]}, which is in an extra: pip install ".[export]"'
        )
    out = expand_home(out)
    _refuse_taken(out)
    layer = evaluation_layer(overrides)
    in_file = classifier = open_run(run, client=client)[0]
    if client is None:
        in_file = classifier._replace(threshold=_find_file_threshold(classifier, run, layer))
    if format == "onnx":
        files, functions = _make_onnx(load(run, client=client), in_file, classifier)
    else:
        files, functions = _make_nir(in_file)
    thresholds = None
    if (in_file.threshold, classifier.threshold) != (None, None):
        thresholds = (in_file.threshold or 0, classifier.threshold or 0)
    paths = {out.with_name(out.stem + part + out.suffix): data for part, data in files.items()}
    for path in paths:
        _refuse_taken(path)

    with show_progress():
        try:
            _, experiment, dataset = open_with_data(run, layer, client=client)
            images = experiment.eval.images(dataset)
            starts = range(0, len(images), BATCH)
            batches = (images[start : start + BATCH].tensors(CPU) for start in starts)
            report = compare(functions, batches, classifier.objective, thresholds)
            samples, what = len(images), f"{experiment.eval.split} samples"
        except InputError as error:
            if layer:
                raise
            log.info("The check is on random inputs, for want of the run's data: %s", error)
            shape = (RANDOM_INPUTS, *classifier.task.input_shape)
            noise = torch.rand(shape, generator=torch_generator("export")).to(classifier.task.dtype)
            unlabelled = ((batch, None) for batch in noise.split(BATCH))
            report = compare(functions, unlabelled, classifier.objective, thresholds)
            samples, what = RANDOM_INPUTS, "random inputs"
        refuse_disagreement(report, samples)
        _write(paths)
        has_channel = isinstance(classifier.model, SemanticNet)
        headline = classifier.objective.headline
        for line in describe_agreement(report, f"{samples:,} {what}", has_channel, headline):
            log.info("%s", line)
        if in_file.threshold is not None:
            log.info(
                "Raise the alarm where the second logit leads the first by over %.4g. The file "
                "has that as alarm_threshold.",
                in_file.threshold,
            )
    return {"files": list(paths)} | report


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


def _make_onnx(
    copy: nn.Module, classifier: Classifier, behind_link: Classifier
) -> tuple[dict[str, bytes], dict[str, Function]]:
    """It needs a `copy` of the network to change, and not every user's survives a deep copy."""
    from fedsys.exporting.onnx_files import DECODER, ENCODER, WHOLE, build_onnx, load_onnx

    files = build_onnx(copy, classifier.task, classifier.about, behind_link.about)
    functions: dict[str, Function] = {
        "file": load_onnx(files[WHOLE]),
        "run": classifier.model,
        "same_noise": Deterministic(classifier.model),
    }
    if ENCODER in files:
        encoder, decoder = load_onnx(files[ENCODER]), load_onnx(files[DECODER])
        functions["halves"] = lambda images: decoder(encoder(images))
    return files, functions


def _make_nir(classifier: Classifier) -> tuple[dict[str, bytes], dict[str, Function]]:
    from fedsys.exporting.nir_file import build_nir, check_exportable, load_nir

    network = check_exportable(classifier.model)
    file = build_nir(network, classifier.task, classifier.about)
    steps = load_nir(file)
    return {"": file}, {"file": lambda images: steps(network.encode(images)), "run": network}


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
        log.info("Wrote %s (%.2f MB).", printable(str(path)), len(data) / 1e6)
