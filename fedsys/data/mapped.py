"""Samples that stay where they are, in a file or a larger array, until a batch needs them."""

import math
import mmap
import weakref
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np


class Store:
    """An open file of equal rows. Every process that reads it shares the system's one copy."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: type[np.generic]) -> None:
        self.file = file
        self.shape = (-1, *shape)  # as an array's, of any length
        self.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        weakref.finalize(self, file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, *self.shape[1:]), self.dtype)
        count = int(rows.max()) + 1
        # A map that stayed open would keep every page that it has touched in this process.
        with mmap.mmap(self.file.fileno(), count * self.row_bytes, access=mmap.ACCESS_READ) as view:
            return np.frombuffer(view, self.dtype).reshape(self.shape)[rows]


@dataclass(frozen=True)
class Rows:
    """Some rows of a store or an array. Indexing chooses among them, and only `read` reads."""

    store: Store | np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.store.shape[1:])

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[index])

    def read(self) -> np.ndarray:
        return self.store[self.rows.reshape(-1)].reshape(*self.rows.shape, *self.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled, so the samples themselves are."""
        return np.asarray, (self.read(),)
