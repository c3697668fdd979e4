"""Where a model runs, at what precision, and on how many cores."""

import ctypes
import os
import platform
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import InputError

DeviceName = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16"]
CPU = torch.device("cpu")


def pick_device(device: DeviceName) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no GPU. Use train.device=auto.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def to_device(state: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: tensor.to(device) for name, tensor in state.items()}


def empty_rows(count: int, like: Tensor) -> Tensor:
    """A matrix for `count` such vectors. NumPy asks for huge pages, which fill much faster."""
    if not like.is_cpu:
        return like.new_empty(count, len(like))
    return torch.from_numpy(np.empty((count, like.nbytes), np.uint8)).view(like.dtype)


def has_native_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16", "bf16"))


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Run convolutions and matrix products in bf16, if asked. Weights stay in fp32."""
    bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, bf16, cache_enabled=False)


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpu_share(workers: int, gpus: int) -> float:
    """The most of one GPU that each worker can have, to the four decimals that Ray counts."""
    return 10_000 // -(-workers // gpus) / 10_000


def thread_pool(workers: int, threads: int) -> ThreadPoolExecutor:
    """Workers that each give torch `threads` threads. Torch and the kernels release the GIL."""
    return ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads,))


def keep_freed_memory() -> None:
    """Have glibc reuse freed activations. By default it unmaps them and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
