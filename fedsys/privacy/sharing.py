"""Shamir's secret sharing (Communications of the ACM 22, 1979), for secrets of 32 bytes."""

import secrets
from collections.abc import Mapping
from functools import lru_cache
from math import prod

PRIME = 2**256 + 297
SECRET_BYTES, SHARE_BYTES = 32, 33


def split(secret: bytes, threshold: int, holders: int) -> list[bytes]:
    """f(1), f(2) and so on, for a random polynomial f with f(0) = secret.

    Any `threshold` of them give the secret, and fewer say nothing about it.
    """
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for x in range(1, holders + 1):
        y = 0
        for coefficient in coefficients:
            y = (y * x + coefficient) % PRIME
        shares.append(y.to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """f(0), from f(x) by x."""
    weights = _compute_weights(tuple(shares))
    terms = (w * int.from_bytes(y) for w, y in zip(weights, shares.values(), strict=True))
    return (sum(terms) % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=1)  # all of a round's secrets have the same holders
def _compute_weights(xs: tuple[int, ...]) -> list[int]:
    """Lagrange's: Π_j x_j/(x_j - x_i), over every j but i."""
    return [
        prod(j for j in xs if j != i) * pow(prod(j - i for j in xs if j != i), -1, PRIME) % PRIME
        for i in xs
    ]
