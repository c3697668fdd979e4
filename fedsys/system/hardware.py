"""Where a model runs, at what precision, and in what memory."""

import ctypes
import platform
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import InputError, RunError

DeviceName = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16"]
CPU = torch.device("cpu")
ROCM_BF16 = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
"""The AMD architectures whose matrix units have bf16. Torch says that all of them do."""


def pick_device(device: DeviceName) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no GPU. Use train.device=auto.")
    if device == "cpu" or not torch.cuda.is_available():
        return CPU
    # Every process that computes on a GPU comes by here. Left alone, cuDNN may sum in any order,
    # choose its kernels by a clock, and round fp32 to the 10 bits of TF32.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    return torch.device("cuda")


def to_device(state: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {n: t.to(device, non_blocking=device.type == "cuda") for n, t in state.items()}


def empty_rows(count: int, like: Tensor) -> Tensor:
    """A matrix for `count` such vectors. NumPy asks for huge pages, which fill much faster."""
    if not (like.is_cpu and count * like.numel()):
        return like.new_empty(count, len(like))
    return torch.from_numpy(np.empty((count, like.nbytes), np.uint8)).view(like.dtype)


def has_native_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is many times slower than fp32."""
    if device.type == "cuda" and torch.version.hip:
        return torch.cuda.get_device_properties(device).gcnArchName.startswith(ROCM_BF16)
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not torch.backends.mkldnn.is_available():  # as on a Mac: only oneDNN convolves in bf16
        return False
    if not hasattr(torch.cpu, "get_capabilities"):  # in older versions of torch
        return bool(vars(torch.cpu)["_is_avx512_bf16_supported"]())
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Run convolutions and matrix products in bf16, if asked. Weights stay in fp32."""
    bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=False)


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@contextmanager
def name_gpu_memory() -> Iterator[None]:
    """Torch's own error says how much was asked for, but not which of our settings asked."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "The GPU ran out of memory. Lower workers, or on Ray raise gpus_per_worker, and go on "
            "with --resume. Or start anew with a lower train.batch_size, model.steps, model.width "
            f"or strategy.fraction. ({' '.join(str(error).split()):.150})"
        ) from error


def thread_pool(workers: int, threads: int) -> ThreadPoolExecutor:
    """Workers that each give torch `threads` threads. Torch and the kernels release the GIL."""
    return ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads,))


def keep_freed_memory() -> None:
    """Have glibc reuse freed activations. By default it unmaps them and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # their numbers in malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def find_mismatch(
    found: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float
) -> str | None:
    """How a faster path's results differ from the plain one's, if they do."""
    for name, right in expected.items():
        right = right.double()
        error = float((found[name].to(right) - right).norm() / right.norm().clamp_min(1e-30))
        if not error <= tolerance:  # which NaN is not
            return f"give wrong {name} (off by {error:.2%})"
    return None
