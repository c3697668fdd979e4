"""What every format is given, and what it has to give back."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from fedsys.evaluation.panels import Classifier
from fedsys.exporting.agreement import Batch, Function
from fedsys.tasks.alarms import THRESHOLD

PASSES = 5
PATIENCE = 0.2
"""The seconds after which the timing of a slow model makes do with the calls so far."""
# A thread's own time leaves out other processes', but Windows counts it in steps of 16 ms.
read_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class Origin(NamedTuple):
    """The run that is exported. Its data is read only for a format that asks for it."""

    classifier: Classifier
    in_file: Classifier
    """The same, with the alarm threshold that holds with no channel."""
    load_copy: Callable[[], nn.Module]
    """A network that may be changed. Not every user's survives a deep copy."""
    read_training: Callable[[int], Iterable[Batch]]
    """At most so many samples. It raises InputError if the data is gone."""
    read_validation: Callable[[], Iterable[Batch]]
    """Nothing, if the run has none or the data is gone."""


class Exported(ABC):
    """A model in one format, not yet written."""

    rounds_weights: ClassVar[bool] = False
    """Then it cannot be expected to give the run's very logits."""
    runtime: ClassVar[str]
    """Where its time is measured."""
    alarm_name: ClassVar[str] = THRESHOLD
    files: dict[Path, bytes]
    functions: dict[str, Function]
    """Those that `compare` takes."""

    @abstractmethod
    def __init__(self, origin: Origin, out: Path) -> None:
        """Raises InputError, with a remedy, for a model that the format cannot hold."""

    @staticmethod
    def name_files(out: Path) -> list[Path]:
        """Those that it writes for any model."""
        return [out]

    def draw_inputs(self, noise: Tensor) -> Tensor:
        """Inputs that the file takes, from uniform noise."""
        return noise

    @abstractmethod
    def measure(self, samples: Tensor, batches: Iterable[Batch]) -> dict[str, float]:
        """Its `size` and `working_memory` in bytes, and its `seconds` for a sample.

        The `samples` are a few from all over the `batches` of the check.
        """

    def describe(self, report: dict[str, float]) -> Iterator[str]:
        yield f"Working memory: {format_bytes(report['working_memory'])}"
        if "seconds" in report:
            yield f"Time for a sample, {self.runtime}: {format_seconds(report['seconds'])}"


def time_calls(function: Callable[[Tensor], object], samples: Iterable[Tensor]) -> float:
    """The seconds of a call: the mean over the samples of each one's least in a few passes."""
    samples = list(samples)
    function(samples[0])  # the first call allocates, and fills the caches
    deadline = read_clock() + PATIENCE
    least: dict[int, float] = {}
    for place in list(range(len(samples))) * PASSES:
        start = read_clock()
        function(samples[place])
        end = read_clock()
        least[place] = min(end - start, least.get(place, math.inf))
        if end > deadline:
            break
    return fmean(least.values())


def format_bytes(count: float) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.999 else f"{seconds:.2f} s"
