"""`fedsys predict` for files that hold many samples: tables and arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedsys.app.saved import Client, Run, open_run
from fedsys.data import Data
from fedsys.data.images import to_input
from fedsys.data.readers.arrays import read_unlabelled
from fedsys.data.readers.sheet import SUFFIXES
from fedsys.data.readers.tokens import read_tokens
from fedsys.data.table import Table
from fedsys.errors import InputError
from fedsys.evaluation.panels import Classifier
from fedsys.evaluation.view import BATCH
from fedsys.experiment.config import FlatConfig
from fedsys.experiment.loading import recorded_config
from fedsys.models.adapter import name_faults
from fedsys.runs.folder import RunFolder
from fedsys.system.files import expand_home
from fedsys.system.terminal import log, printable


def holds_many(path: Path) -> bool:
    return path.suffix.lower() in (*SUFFIXES, ".npz", ".npy") and not path.is_dir()


def answer_files(run: Run, paths: list[Path], client: Client = None) -> Iterator[list[str]]:
    """For each sample, its file with its line or its index, and then the answer."""
    classifier, _ = open_run(run, client=client)
    recorded = recorded_config(RunFolder(expand_home(run)))
    for path in paths:
        if not holds_many(path):
            raise InputError(
                f"{path} is no table and no .npz. Give pictures a command of their own."
            )
        read = _read_arrays if path.suffix.lower() in (".npz", ".npy") else _read_table
        read = _read_tokens if classifier.task.tokens else read
        places, samples = read(path, classifier, recorded)
        for start in range(0, len(samples), BATCH):
            with name_faults(f"For {path}, the model"):
                answers = classifier.answer_all(to_input(samples[start : start + BATCH]))
            for place, answer in zip(places[start : start + BATCH], answers, strict=True):
                yield [f"{path}:{place}", *answer]


def _read_table(
    path: Path, classifier: Classifier, recorded: FlatConfig
) -> tuple[list[str], np.ndarray]:
    if not classifier.columns:
        raise InputError(
            f"This model was not trained on a table, so it knows no columns of {path}. Give it "
            "samples of the form that it was trained on."
        )
    table = Table(**{key: recorded.get(f"data.{key}") for key in ("missing", "decimal", "sheet")})
    sheet = table.open(path, tuple(column.name for column in classifier.columns))
    samples, notes = sheet.encode(classifier.columns)
    for note in notes:
        log.warning("%s", printable(note))
    return [str(row.line) for row in sheet.rows], samples


def _read_tokens(
    path: Path, classifier: Classifier, recorded: FlatConfig
) -> tuple[list[str], np.ndarray]:
    samples = read_tokens(path, classifier.task.channels)
    return list(map(str, range(len(samples)))), samples


def _read_arrays(
    path: Path, classifier: Classifier, recorded: FlatConfig
) -> tuple[list[str], np.ndarray]:
    task = classifier.task
    data = Data(**{key: recorded.get(f"data.{key}") for key in ("axes", "white_level")})
    request = data._make_request(task.targets)
    name, samples = read_unlabelled(
        path, request._replace(side=task.side, time_bins=task.frames or None), task.stored_shape
    )
    return [f"{name}[{index}]" for index in range(len(samples))], samples
