"""Ways to share the training images among the clients."""

from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from fedsys.errors import InputError
from fedsys.randomness import numpy_generator
from fedsys.settings import Settings


class Partition(Settings):
    kind: str
    clients: int = Field(4, ge=1, le=100_000)
    """The number of clients. One client is the centralised baseline."""
    max_samples: PositiveInt | None = None
    """A cap on the images that each client holds."""

    def shares(self, labels: np.ndarray, seed: int) -> list[np.ndarray]:
        """The indices that each client holds. No client is left empty."""
        if self.clients > len(labels):
            raise InputError(
                f"There are {self.clients} clients and only {len(labels)} training images. "
                "Lower partition.clients."
            )
        rng = numpy_generator(seed, "partition")
        shares = self.deal(labels, rng)
        # Drawing again until none is empty may never end, so the richest client gives one up.
        sizes = np.array([len(share) for share in shares])
        for empty in np.flatnonzero(sizes == 0):
            richest = sizes.argmax()
            shares[empty], shares[richest] = shares[richest][:1], shares[richest][1:]
            sizes[richest] -= 1
        return [rng.permutation(share)[: self.max_samples] for share in shares]

    @abstractmethod
    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]: ...


def _by_class(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def _cut(indices: np.ndarray, proportions: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, np.round(np.cumsum(proportions[:-1]) * len(indices)).astype(int))


class IID(Partition):
    """Disjoint random shares of equal size."""

    kind: Literal["iid"] = "iid"

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        return np.array_split(rng.permutation(len(labels)), self.clients)


class Balanced(Partition):
    """As many images of every class for every client. Clients share those of a small class."""

    kind: Literal["balanced"] = "balanced"
    per_class: int = Field(3, ge=1, le=100_000)
    """Each client's images of each class."""

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        shape = (self.clients, self.per_class)
        return list(np.hstack([np.resize(members, shape) for members in _by_class(labels, rng)]))


class Dirichlet(Partition):
    """Each class is cut among the clients in proportions drawn from Dirichlet(alpha)."""

    kind: Literal["dirichlet"] = "dirichlet"
    alpha: float = Field(0.5, ge=1e-6, le=1e6)
    """Smaller is less even."""

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        alphas = np.full(self.clients, self.alpha)
        cuts = [_cut(members, rng.dirichlet(alphas)) for members in _by_class(labels, rng)]
        return [np.concatenate(pieces) for pieces in zip(*cuts, strict=True)]


class Unequal(Partition):
    """Disjoint random shares, whose sizes rise evenly from the first client to the last."""

    kind: Literal["unequal"] = "unequal"
    ratio: float = Field(4.0, ge=1, le=1e6)
    """The largest share over the smallest."""

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        sizes = np.linspace(1, self.ratio, self.clients)
        return _cut(rng.permutation(len(labels)), sizes / sizes.sum())


PARTITIONS = (IID, Balanced, Dirichlet, Unequal)
