"""Decodes each file once, into a cache that all processes map.

A data set's cache is a file of rows, and an index that gives the row of each file. Rows are only
ever appended, so those that a running process has mapped never change under it.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import Generic, NamedTuple, TypeVar
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from fedsys.data.images import Rows, Store
from fedsys.data.readers.base import Unclear
from fedsys.data.readers.listing import File
from fedsys.errors import InputError
from fedsys.system.files import write_atomically

Item = TypeVar("Item")
ENTRY = np.dtype([("key", "u8"), ("row", "i8"), ("own_scale", "f8"), ("scale", "f8")])
FEWEST_FOR_A_BAR = 20


class Sample(NamedTuple):
    values: np.ndarray
    own_scale: float = 0
    """The scale that it would choose by itself, or 0 if it needs none."""


@dataclass(frozen=True)
class Decoder(Generic[Item]):
    """Turns an item into a sample, at a scale that the whole data set has to share.

    For a deep picture the scale is the value of white, and for a recording the sensor's size.
    """

    identity: tuple[object, ...]
    """All else that decides the result."""
    shape: tuple[int, ...]
    dtype: type[np.generic]
    decode: Callable[[Item, float | None], Sample]
    """It raises InputError for an item that cannot be used, and Unclear to end the reading."""
    title: str = "Decoding"


class Decoded(NamedTuple):
    samples: Rows
    """One for each item. Those of the items with problems must not be read."""
    problems: dict[int, str]
    """Why items could not be decoded, by their position."""
    scale: float
    """The scale that the samples share, or 0 if none needs one."""


def find_cache_folder(name: str) -> Path:
    return user_cache_path("fedsys", appauthor=False) / name


def decode_files(
    root: Path, files: Sequence[File], decoder: Decoder[File], scale: float | None = None
) -> Decoded:
    keys = np.fromiter((hash_text(f"{file.name}/{file.stamp}") for file in files), np.uint64)
    return decode_items(str(root.resolve()), files, keys, decoder, scale)


def decode_items(
    source: str,
    items: Sequence[Item],
    keys: np.ndarray,
    decoder: Decoder[Item],
    scale: float | None = None,
) -> Decoded:
    """Each item's key changes when the item does. Without `scale`, the largest own one serves."""
    identity = ascii((source, decoder.identity, decoder.shape))
    folder = find_cache_folder("decoded") / f"{hash_text(identity):x}"
    entries = np.zeros(len(keys), ENTRY)
    entries["key"] = keys
    job = Refresh(folder, items, entries, decoder, scale)
    try:
        store = job.open("rb")
        if store and not len(job.find_stale()):
            return job.finish(store)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            return job.finish(job.renew())
    except OSError:  # a cache that cannot be written only costs time
        store = Store(TemporaryFile(), decoder.shape, decoder.dtype)  # noqa: SIM115
        job.forget()
        job.fill(store)
        return job.finish(store)


def hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


@dataclass
class Refresh(Generic[Item]):
    """Brings one data set's cache up to date. An item that has no row yet has the row -1."""

    folder: Path
    items: Sequence[Item]
    entries: np.ndarray
    decoder: Decoder[Item]
    given_scale: float | None
    problems: dict[int, str] = field(default_factory=dict)

    @property
    def scale(self) -> float:
        largest = float(self.entries["own_scale"].max(initial=0))
        return largest and (self.given_scale or largest)

    def find_stale(self) -> np.ndarray:
        scaled_otherwise = (self.entries["own_scale"] > 0) & (self.entries["scale"] != self.scale)
        return np.flatnonzero((self.entries["row"] < 0) | scaled_otherwise)

    def finish(self, store: Store) -> Decoded:
        return Decoded(Rows(store, self.entries["row"].copy()), self.problems, self.scale)

    def forget(self) -> None:
        self.entries[["row", "own_scale"]] = (-1, 0)
        self.problems = {}

    def open(self, mode: str) -> Store | None:
        """Take the entries that the index has. One that is missing or damaged has none."""
        self.forget()
        try:
            with np.load(io.BytesIO((self.folder / "index.npz").read_bytes())) as index:
                known = index["entries"]
                path = self.folder / str(index["rows"])
            store = Store(path.open(mode), self.decoder.shape, self.decoder.dtype)
        except (OSError, BadZipFile, EOFError, KeyError, ValueError):
            return None
        if known["row"].max(initial=-1) >= _count_rows(store):
            return None
        known = known[known["key"].argsort()]
        found = np.isin(self.entries["key"], known["key"])
        self.entries[found] = known[np.searchsorted(known["key"], self.entries["key"][found])]
        return store

    def renew(self) -> Store:
        """Only the holder of the lock may call it."""
        store = self.open("r+b")
        if store is None or _count_rows(store) > 2 * len(self.items):
            store = self._compact(store)
        try:
            self.fill(store)
        finally:  # what was decoded before a Ctrl-C is kept too
            self._save(store)
        return store

    def fill(self, store: Store) -> None:
        self._decode(store, np.flatnonzero(self.entries["row"] < 0), self.given_scale)
        # Only now is the scale known. Items that chose a smaller one are decoded again.
        self._decode(store, np.setdiff1d(self.find_stale(), list(self.problems)), self.scale)

    def _decode(self, store: Store, positions: np.ndarray, scale: float | None) -> None:
        row = _count_rows(store)
        store.file.seek(row * store.row_bytes)
        for position in _show_progress(positions.astype(int).tolist(), self.decoder.title):
            key = self.entries["key"][position]
            try:
                values, own_scale = self.decoder.decode(self.items[position], scale)
            except Unclear:
                raise
            except InputError as problem:
                self.problems[position] = str(problem)
                self.entries["row"][position] = -1
            else:
                store.file.write(values.astype(store.dtype).tobytes())
                self.entries[position] = (key, row, own_scale, scale or own_scale)
                row += 1
        store.file.flush()

    def _compact(self, old: Store | None) -> Store:
        """A new file with only the rows that are still wanted."""
        file = (self.folder / f"{token_hex(8)}.rows").open("w+b")
        if old:
            for row, position in enumerate(np.flatnonzero(self.entries["row"] >= 0)):
                file.write(old[self.entries["row"][[position]]].tobytes())
                self.entries["row"][position] = row
            file.flush()
        return Store(file, self.decoder.shape, self.decoder.dtype)

    def _save(self, store: Store) -> None:
        store.file.flush()
        os.fsync(store.file.fileno())  # so that the index never names a row that a power cut lost
        name = Path(store.file.name).name
        index = io.BytesIO()
        np.savez(index, entries=self.entries[self.entries["row"] >= 0], rows=name)
        write_atomically(self.folder / "index.npz", index.getvalue(), durably=False)
        for path in self.folder.glob("*.rows"):
            if path.name != name:
                with suppress(OSError):  # Windows keeps a file that a process has open
                    path.unlink()


def _count_rows(store: Store) -> int:
    return os.fstat(store.file.fileno()).st_size // store.row_bytes


def _show_progress(positions: list[int], title: str) -> Iterator[int]:
    if len(positions) < FEWEST_FOR_A_BAR:
        yield from positions
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        yield from progress.track(positions, description=title)
