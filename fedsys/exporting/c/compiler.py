"""Compiles model.c with this machine's compiler, and calls it."""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from fedsys.errors import InputError
from fedsys.exporting.c.source import HEADER, SOURCE, Program

FOR_THIS_PROCESSOR: list[list[str]] = [["-march=native"], ["-mcpu=native"], []]
"""Compilers for Arm differ in which of these they take."""


def find_compiler() -> list[str]:
    """The command in CC, which may be empty, or else the first usual one that is installed."""
    if "CC" in os.environ:
        return shlex.split(os.environ["CC"])
    return [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]


class Compiled:
    """The program, loaded into this process. Its methods take bytes as `to_bytes` gives them."""

    def __init__(self, program: Program, compiler: Sequence[str]) -> None:
        self.net = program.net
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            Path(folder, SOURCE).write_bytes(program.write_source())
            Path(folder, HEADER).write_bytes(program.write_header())
            try:
                self.library = ctypes.CDLL(str(_compile(Path(folder), compiler)))
            except OSError as error:
                raise InputError(
                    f"{shlex.join(compiler)} cannot build {SOURCE} for this machine: {error} "
                    "Set CC to another compiler, or to nothing to export without one."
                ) from None

    def score(self, pixels: Tensor) -> Tensor:
        """B x T x classes: the scores after each step."""
        scores = torch.zeros(len(pixels), self.net.steps, self.net.task.classes, dtype=torch.int64)
        running = torch.zeros(self.net.task.classes, dtype=torch.int32)
        for sample, own in zip(pixels, scores, strict=True):
            for step in range(self.net.steps):
                self.library.model_step(self._point(sample), step, _address(running))
                own[step] = running
        return scores

    def classify(self, sample: Tensor) -> int:
        return self.library.model_classify(self._point(sample))

    def classify_early(self, sample: Tensor, lead: int) -> int:
        return self.library.model_classify_early(self._point(sample), lead, None)

    def _point(self, sample: Tensor) -> ctypes.c_void_p:
        shape = self.net.task.stored_shape
        if sample.dtype != torch.uint8 or sample.shape != shape or not sample.is_contiguous():
            raise ValueError(f"Expected {shape} contiguous bytes.")
        return _address(sample)


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _compile(folder: Path, compiler: Sequence[str]) -> Path:
    library = folder / "model.so"
    command = [*compiler, "-std=c99", "-shared", "-fPIC", str(folder / SOURCE)]
    if not any(word.startswith("-O") for word in compiler):
        command.append("-O2")
    for flags in FOR_THIS_PROCESSOR:
        done = subprocess.run([*command, *flags, "-o", str(library)], capture_output=True)
        if not done.returncode:
            return library
    raise OSError(f"{' '.join(done.stderr.decode(errors='replace').split()):.300}.")
