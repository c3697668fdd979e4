"""Rows of token ids, which reach a network as the integers that they are."""

from pathlib import Path

import numpy as np

from fedsys.errors import InputError

TOKENS = "NL"
"""Their `data.axes`."""


def check_tokens(x: np.ndarray, where: str) -> np.ndarray:
    if x.ndim != 2 or x.dtype.kind not in "iu" or not x.size or x.astype(np.int64).min() < 0:
        raise InputError(
            f"{where} must be N x L token ids, which are integers from 0. It is {x.dtype}, "
            f"{x.shape}."
        )
    return x.astype(np.int64)


def read_tokens(path: Path, length: int) -> np.ndarray:
    """An .npy file with one row of that length, or several."""
    try:
        with path.open("rb") as file:
            rows = np.atleast_2d(np.lib.format.read_array(file))
    except (OSError, ValueError) as error:
        raise InputError(
            f"This model takes an .npy of token ids, and {path} is none: {error}"
        ) from None
    if check_tokens(rows, str(path)).shape[1] != length:
        raise InputError(
            f"{path} has rows of {rows.shape[1]} tokens, and the model takes {length}."
        )
    return rows.astype(np.int64)
