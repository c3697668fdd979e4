"""What has been spent of a budget, by Opacus's accountant of Rényi differential privacy.

An account is on the disk before what it pays for is computed, and no checkpoint takes it back.
"""

import logging
import warnings
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from pydantic import ValidationError

from fedsys.errors import InputError
from fedsys.parts.settings import Settings
from fedsys.system.files import write_atomically

ACCOUNT = "privacy.json"
ORDERS = (1.1, 1.25, 1.5, 1.75, 2.25, 2.5, 2.75, 3.5, 4.5, 5.5, *range(2, 25))
ORDERS += (28, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512)
NOISES = np.geomspace(0.05, 1e5, 8192).tolist()
"""The values that σ can take. Neighbours differ by 0.2%."""


class Release(NamedTuple):
    """So many sums, each over a Poisson sample at this rate, with noise of σ times the clip."""

    rate: float
    noise: float
    count: int  # type: ignore[assignment]


class Account(Settings):
    level: str
    noise: float = 0.0
    """σ, once it has been found."""
    size: int = 0
    """A client's number of samples, with noise."""
    counting: float = 0.0
    """The ε that this number has cost."""
    releases: tuple[Release, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise InputError(
                f"{path} is missing or damaged, so nobody knows how much of the privacy budget is "
                "left. Copy it again."
            ) from None

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.model_dump_json().encode())

    def add(self, release: Release) -> Self:
        rate, noise, count = release
        others = [own for own in self.releases if own[:2] != (rate, noise)]
        count += sum(own.count for own in self.releases if own[:2] == (rate, noise))
        return self.model_copy(update={"releases": (*others, Release(rate, noise, count))})

    def measure(self, delta: float) -> float:
        """ε"""
        return add_up([self], delta)


def add_up(accounts: Iterable[Account], delta: float) -> float:
    """The ε of all that these have released. Rényi divergences add, at each order."""
    accounts = list(accounts)
    epsilon = sum(account.counting for account in accounts)
    releases = [release for account in accounts for release in account.releases]
    if not releases:
        return epsilon
    total = sum(count * _compute_divergences(rate, noise) for rate, noise, count in releases)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound holds at any order
        spent, _ = _load_accountant().get_privacy_spent(orders=ORDERS, rdp=total, delta=delta)
    return epsilon + max(0.0, float(spent))


@lru_cache(maxsize=4096)
def find_noise(epsilon: float, delta: float, rate: float, count: int) -> float:
    """The least σ with which so many releases stay within (ε, δ)."""

    def suffices(noise: float) -> bool:
        # The margin is for rounding, as the releases will be added one by one.
        planned = Account(level="", releases=(Release(rate, noise, count),))
        return planned.measure(delta) <= epsilon * (1 - 1e-9)

    place = bisect_left(NOISES, True, key=suffices)
    if place == len(NOISES):
        raise InputError(
            f"No noise keeps {count:,} steps within this budget. Raise privacy.epsilon or "
            "privacy.delta, or lower rounds."
        )
    return NOISES[place]


@lru_cache(maxsize=65_536)
def _compute_divergences(rate: float, noise: float) -> np.ndarray:
    """Of one release, at each order (Mironov et al., arXiv 1908.10530)."""
    return _load_accountant().compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS)


@cache
def _load_accountant() -> ModuleType:
    """Opacus is slow to import, and gives the root logger a handler, which would double lines."""
    handlers = list(logging.root.handlers)
    from opacus.accountants.analysis import rdp

    logging.root.handlers[:] = handlers
    return rdp
