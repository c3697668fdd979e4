"""Which code computes a block of neurons, and the check that it is right on this machine.

No GPU path is taken on trust. ROCm answers to `cuda` too, and Triton, which SpikingJelly also
uses, needs a C compiler at run time. So each path is tried once, and the first that works serves.
"""

import logging
from functools import cache
from threading import RLock
from typing import Literal

import torch
from torch import Tensor

from fedsys.system.hardware import find_mismatch

log = logging.getLogger("fedsys")
Path = Literal["fused", "triton", "spikingjelly", "torch"]
TITLES: dict[Path, str] = {
    "fused": "our fused CPU kernels",
    "triton": "our Triton kernels",
    "spikingjelly": "SpikingJelly's neurons",
    "torch": "neurons in plain torch",
}
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 2e-2}
_choosing = RLock()


def gpu_path(device: torch.device, triton: bool, dtype: torch.dtype) -> Path:
    with _choosing:
        return _first_sound(device, triton, dtype)


@cache
def _first_sound(device: torch.device, triton: bool, dtype: torch.dtype) -> Path:
    candidates: list[Path] = ["triton", "spikingjelly"] if triton else ["spikingjelly"]
    faults = {}
    chosen: Path = "torch"
    for path in candidates:
        fault = find_fault(path, device, dtype)
        if not fault:
            chosen = path
            break
        faults[path] = fault
    if faults:
        causes = "; ".join(f"{TITLES[path]} {fault}" for path, fault in faults.items())
        log.warning("Warning: on this GPU %s. Using %s, which are slower.", causes, TITLES[chosen])
    return chosen


def find_fault(path: Path, device: torch.device, dtype: torch.dtype = torch.float32) -> str | None:
    """What is wrong with a path on a small batch, beside SpikingJelly on the CPU, if anything."""
    expected = _run_trial("spikingjelly", torch.device("cpu"), dtype)
    try:
        found = _run_trial(path, device, dtype)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # compilers and drivers each fail in their own way
        return f"do not run ({type(error).__name__}: {' '.join(str(error).split()):.200})"
    return find_mismatch(found, expected, TOLERANCE[dtype])


def _run_trial(path: Path, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    """A training pass through two blocks that have every option between them."""
    from fedsys.spiking.block import NormLIF

    generator = torch.Generator().manual_seed(0)
    x = 2 * torch.randn(12, 40, 4, 4, generator=generator)
    slopes = torch.randn(12, 40, 2, 2, generator=generator)
    # The caller may be in the middle of anything.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        first = NormLIF(40, steps=3, norm="bntt").to(device)
        second = NormLIF(40, steps=3, norm="tdbn", reset="hard").to(device)
        first.path = second.path = path
        x = x.to(device, dtype, copy=True).requires_grad_()
        spikes = first(x, "avg") + second(x[:4], "max", shortcut=x / 2, constant=True)
        weights = [*first.parameters(), *second.parameters()]
        of_x, *of_weights = torch.autograd.grad(spikes, [x, *weights], slopes.to(spikes))
    return {
        "spikes": spikes.detach().cpu(),
        "input gradients": of_x.cpu(),
        "weight gradients": torch.cat([gradient.flatten() for gradient in of_weights]).cpu(),
        "statistics": torch.cat([first.running_var.flatten(), second.running_var]).cpu(),
    }
