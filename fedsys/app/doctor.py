"""What this installation offers: its machine and kernels, and the names that a config can use."""

import os
import platform
from collections.abc import Iterator
from importlib.util import find_spec
from inspect import getdoc
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.data.readers.cards import load_card
from fedsys.experiment.registry import SECTIONS
from fedsys.runs.folder import versions
from fedsys.spiking.block import TITLES, TOLERANCE, choose_gpu_path, find_fault
from fedsys.spiking.network import SpikeConv2d
from fedsys.system.files import list_bundled
from fedsys.system.hardware import CPU, find_mismatch, gpu_count, has_native_bf16, pick_device
from fedsys.system.quota import cores, memory
from fedsys.system.terminal import format_table

WITHOUT_KERNELS = "Train with model.fused=false, and report it with this output."


class Finding(NamedTuple):
    topic: str
    text: str
    advice: str = ""
    fatal: bool = False
    """Runs would fail, or give wrong results."""

    def __str__(self) -> str:
        label = "Problem" if self.fatal else "Note"
        advice = f"\n{'':14}{label}: {self.advice}" if self.advice else ""
        return f"{self.topic:14}{self.text}{advice}"


def examine() -> Iterator[Finding]:
    yield Finding("Versions", ", ".join(f"{name} {v}" for name, v in versions().items()))
    yield Finding("System", f"{platform.system()} {platform.release()}, {platform.machine()}")
    yield Finding("Cores", f"{cores()} of the host's {os.cpu_count()}")
    yield Finding("Memory", f"{memory() / 1e9:.1f} GB")
    yield _find_engines()
    yield _find_gpu()

    device = pick_device("auto")
    dtype = torch.bfloat16 if has_native_bf16(device) else torch.float32
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    yield Finding("Precision", f"{precision} on {device.type}, with train.precision=auto")
    yield from _check_cpu_kernels()
    if device.type == "cuda":
        yield from _check_gpu_kernels(device, dtype)


def _find_engines() -> Finding:
    if find_spec("ray"):
        return Finding("Engines", "ray, inprocess")
    return Finding("Engines", "inprocess", "Ray is not installed, so runs stay in one process.")


def _find_gpu() -> Finding:
    if count := gpu_count():
        stack = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        size = torch.cuda.get_device_properties(0).total_memory / 1e9
        return Finding("GPU", f"{count} x {torch.cuda.get_device_name(0)}, {size:.0f} GB, {stack}")
    if torch.backends.mps.is_available():
        return Finding("GPU", "Apple's", "fedsys does not use it, and trains on the CPU.")
    if torch.version.cuda or torch.version.hip:
        advice = "If there is one, check its driver. If not, torch's CPU build is much smaller."
        return Finding("GPU", "none that torch finds", advice)
    return Finding("GPU", "none, as this is torch's CPU build")


def _check_cpu_kernels() -> Iterator[Finding]:
    dtypes = [torch.float32, torch.bfloat16] if has_native_bf16(CPU) else [torch.float32]
    faults = (find_fault("fused", CPU, dtype) for dtype in dtypes)
    yield _judge("CPU neurons", TITLES["fused"], next(filter(None, faults), None))
    # Spikes go by lists, and other values do not.
    faults = (_find_convolution_fault(channels, value) for channels in (32, 3) for value in (1, 2))
    yield _judge("CPU synapses", "our convolutions", next(filter(None, faults), None))

    from fedsys.spiking.kernels.vectors import uncached  # once the kernels have been defined

    if uncached:
        advice = "Every process compiles them anew. Set NUMBA_CACHE_DIR to a folder of yours."
        yield Finding("Kernel cache", "no folder can be written", advice)


def _judge(topic: str, title: str, fault: str | None) -> Finding:
    if fault:
        return Finding(topic, f"{title} {fault}", WITHOUT_KERNELS, fatal=True)
    return Finding(topic, f"{title}, which agree with plain torch")


def _find_convolution_fault(channels: int, value: float) -> str | None:
    generator = torch.Generator().manual_seed(0)
    x = (
        (torch.rand(2, channels, 6, 6, generator=generator) < 0.2)
        .mul(float(value))
        .requires_grad_()
    )
    slopes = torch.randn(2, 32, 6, 6, generator=generator)
    ours = SpikeConv2d(channels, 32)

    def results(currents: Tensor) -> dict[str, Tensor]:
        of_x, of_weight = torch.autograd.grad(currents, [x, ours.weight], slopes)
        return {
            "currents": currents.detach(),
            "input gradients": of_x,
            "weight gradients": of_weight,
        }

    try:
        found = results(ours(x))
    except Exception as error:  # numba and LLVM each fail in their own way
        return f"do not run ({error!r:.200})"
    return find_mismatch(
        found, results(F.conv2d(x, ours.weight, padding=1)), TOLERANCE[torch.float32]
    )


def _check_gpu_kernels(device: torch.device, dtype: torch.dtype) -> Iterator[Finding]:
    """A fault here costs only speed, as a run falls back by itself."""
    fault = find_fault("triton", device, dtype)
    yield Finding("GPU neurons", TITLES[choose_gpu_path(device, not fault, dtype)])
    if fault:
        advice = "A run is slower without them. If a C compiler is missing, install gcc."
        yield Finding("GPU Triton", f"{TITLES['triton']} {fault}", advice)


def format_catalogue() -> str:
    groups = {
        "presets": _read_purposes("configs"),
        "studies": _read_purposes("configs/studies"),
        "data.name": {name: load_card(name).title for name in list_bundled("datasets")},
    }
    for title, section in SECTIONS.items():
        if section.field != "enabled" and not section.is_open:
            kinds = section.by_name.items()
            groups[f"{title}.{section.field}"] = {name: getdoc(kind) or "" for name, kind in kinds}
    rows = []
    for title, group in groups.items():
        rows += [("", ""), (title, "")]
        rows += [(f"  {name}", text.splitlines()[0]) for name, text in group.items()]
    return format_table(rows[1:])


def _read_purposes(folder: str) -> dict[str, str]:
    """Each file's first line is a comment that says what it is for."""
    return {name: path.read_text("utf-8")[2:] for name, path in list_bundled(folder).items()}
