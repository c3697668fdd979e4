"""The cores and the memory that this process may use, which a container or a batch job limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from fedsys.errors import InputError

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [allowed or 1]
    for group in _groups("cpu"):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdigit():  # no limit is "max", or -1
            counts.append(max(1, math.floor(int(words[0]) / int(words[1]))))
    return min(counts)


def memory() -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        words = _words(group, "memory.max") or _words(group, "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def memory_in_use() -> int:
    """This process's own bytes, without the files that it has mapped where the system tells."""
    usage = psutil.Process().memory_info()
    return usage.rss - getattr(usage, "shared", 0)


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raises InputError, where going on would get the process killed with no word."""
    limit = memory()
    if needed > limit:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine allows "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, which all limit it."""
    for line in _words(MEMBERSHIP.parent, MEMBERSHIP.name):
        _, _, rest = line.partition(":")
        controllers, _, name = rest.partition(":")
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = PurePosixPath(name.lstrip("/"))
            root = CGROUPS / controller if controllers else CGROUPS
            yield from (root / level for level in (group, *group.parents))


def _words(folder: Path, *names: str) -> list[str]:
    with suppress(OSError):  # only Linux has these files, and not every group has all
        return [word for name in names for word in (folder / name).read_text().split()]
    return []


def fit_on_gpu(share: float) -> int:
    """The workers that one GPU holds, if each takes that share."""
    return int(1 / share + 1e-9)


def gpu_share(workers: int, gpus: int) -> float:
    """The most of one GPU that each worker can have, to the four decimals that Ray counts."""
    return 10_000 // -(-workers // gpus) / 10_000
