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
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        weakref.finalize(self, file.close)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros((0, *self.shape), self.dtype)
        count = int(rows.max()) + 1
        # A map that stayed open would keep every page that it has touched in this process.
        with mmap.mmap(self.file.fileno(), count * self.row_bytes, access=mmap.ACCESS_READ) as view:
            return np.frombuffer(view, self.dtype).reshape(count, *self.shape)[rows]


class ArrayStore:
    """The same for rows that are in memory already."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.shape = array.shape[1:]

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.array[rows]


@dataclass(frozen=True)
class Rows:
    """Some rows of a store. Indexing chooses among them, and only `read` reads."""

    store: Store | ArrayStore
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.store.shape)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[index])

    def read(self) -> np.ndarray:
        return self.store.read(self.rows.reshape(-1)).reshape(*self.rows.shape, *self.store.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be pickled, so the samples themselves are."""
        return np.asarray, (self.read(),)
