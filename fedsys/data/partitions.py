"""Ways to share the training images among the clients."""

import inspect
import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import yaml
from pydantic import Field, PositiveInt

from fedsys.data.images import Images
from fedsys.data.names import sort_names
from fedsys.data.readers.huggingface import EXTRA
from fedsys.errors import InputError, unknown
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import Settings

MAX_DEALT = 50_000_000


class Partition(Settings):
    """Shares the training samples among the clients. A subclass defines `deal`.

    For example:

        >>> import numpy as np
        >>> class ByClass(Partition):
        ...     def deal(self, labels, rng):
        ...         return np.array_split(labels.argsort(kind="stable"), self.clients)
        >>> ByClass(kind="own:ByClass", clients=2).deal(np.array([1, 0, 1, 0]), rng=None)
        [array([1, 3]), array([0, 2])]
    """

    kind: str
    clients: int = Field(4, ge=1, le=100_000)
    """The number of clients. One client is the centralised baseline."""
    max_samples: PositiveInt | None = None
    """A cap on the images that each client holds."""
    by_class: ClassVar[bool] = False
    """It makes sense only for samples that have a class."""

    def shares_of(self, images: Images, seed: int) -> list[np.ndarray]:
        return self.shares(images.labels, seed)

    def needs_owners(self) -> bool:
        """Whether the data has to be read by owner."""
        return False

    def client_owners(self, images: Images) -> list[str]:
        """The owner that each client is. It is empty where the clients are not owners."""
        return []

    def shares(self, labels: np.ndarray, seed: int) -> list[np.ndarray]:
        """The indices that each client holds. No client is left empty."""
        if self.clients > len(labels):
            raise InputError(
                f"There are {self.clients} clients and only {len(labels)} training images. "
                "Lower partition.clients."
            )
        rng = numpy_generator(seed, "partition")
        shares = self._check_dealt(self.deal(labels, rng), len(labels))
        # Drawing again until none is empty may never end, so the richest client gives one up.
        sizes = np.array([len(share) for share in shares])
        for empty in np.flatnonzero(sizes == 0):
            richest = sizes.argmax()
            if sizes[richest] < 2:
                raise InputError(
                    f"partition.kind={self.kind} deals too few samples for each client."
                )
            shares[empty], shares[richest] = shares[richest][:1], shares[richest][1:]
            sizes[richest] -= 1
        return [rng.permutation(share)[: self.max_samples] for share in shares]

    @abstractmethod
    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """For each of the `clients`, the indices of its samples, drawn only from `rng`."""

    def _check_dealt(self, dealt: Any, samples: int) -> list[np.ndarray]:
        """A user's own class may return anything."""
        who = f"partition.kind={self.kind}"
        try:
            shares = [np.asarray(share) for share in dealt]
        except (TypeError, ValueError):
            raise InputError(f"{who} must deal a list of indices for each client.") from None
        if len(shares) != self.clients:
            raise InputError(f"{who} dealt {len(shares)} shares for {self.clients} clients.")
        for client, share in enumerate(shares):
            if share.ndim != 1 or (share.size and share.dtype.kind not in "iu"):
                raise InputError(f"{who} must deal a list of integers to client {client}.")
        shares = [share.astype(np.int64, copy=False) for share in shares]
        indices = np.concatenate(shares)
        for stray in indices[(indices < 0) | (indices >= samples)][:1]:
            client = next(client for client, share in enumerate(shares) if stray in share)
            raise InputError(
                f"{who} dealt client {client} the index {stray}, and the training samples are 0 "
                f"to {samples - 1}."
            )
        return shares


def _group_by_class(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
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
    by_class = True

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        total = self.clients * self.per_class * len(np.unique(labels))
        if total > MAX_DEALT:
            raise InputError(
                f"partition.kind=balanced would deal {total:,} samples, and the limit is "
                f"{MAX_DEALT:,}. Lower partition.per_class or partition.clients."
            )
        shape = (self.clients, self.per_class)
        return list(
            np.hstack([np.resize(members, shape) for members in _group_by_class(labels, rng)])
        )


class Dirichlet(Partition):
    """Each class is cut among the clients in proportions drawn from Dirichlet(alpha)."""

    kind: Literal["dirichlet"] = "dirichlet"
    alpha: float = Field(0.5, ge=1e-6, le=1e6)
    """Smaller is less even."""
    by_class = True

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        alphas = np.full(self.clients, self.alpha)
        cuts = [_cut(members, rng.dirichlet(alphas)) for members in _group_by_class(labels, rng)]
        return [np.concatenate(pieces) for pieces in zip(*cuts, strict=True)]


class Unequal(Partition):
    """Disjoint random shares, whose sizes rise evenly from the first client to the last."""

    kind: Literal["unequal"] = "unequal"
    ratio: float = Field(4.0, ge=1, le=1e6)
    """The largest share over the smallest."""

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        sizes = np.linspace(1, self.ratio, self.clients)
        return _cut(rng.permutation(len(labels)), sizes / sizes.sum())


class Natural(Partition):
    """A client for each owner of the data, whose number sets `partition.clients`."""

    kind: Literal["natural"] = "natural"

    def needs_owners(self) -> bool:
        return True

    def client_owners(self, images: Images) -> list[str]:
        if not images:  # on a server whose devices hold the training data
            return []
        return sort_names(np.unique(require_owners(images)).tolist())

    def shares_of(self, images: Images, seed: int) -> list[np.ndarray]:
        numbers = {owner: number for number, owner in enumerate(self.client_owners(images))}
        if len(numbers) != self.clients:
            raise InputError(
                f"The data has {len(numbers)} owners, and the run has {self.clients} clients. "
                "Start a node for each owner."
            )
        return self.shares(np.array([numbers[owner] for owner in require_owners(images)]), seed)

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Here each sample's label is its owner's number."""
        return np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])


PARTITIONS = (IID, Balanced, Dirichlet, Unequal, Natural)


def require_owners(images: Images) -> np.ndarray:
    """Each sample's owner, as text."""
    if images.owners is None or (images.owners.astype(str) == "").any():
        raise InputError(
            "The partition is by owner, and the data does not say whose each training sample is. "
            "Give an .npz with client_train, or a folder for each owner around the class folders, "
            "or name a column in data.owner."
        )
    return images.owners.astype(str)


class FlowerPartition(Partition):
    """Any partitioner of flwr-datasets, which needs the extra `datasets`."""

    kind: Literal["flwr-datasets"] = "flwr-datasets"
    partitioner: str = "IidPartitioner"
    """Its class in `flwr_datasets.partitioner`."""
    by: Literal["label", "owner"] = "label"
    """What it gets as `partition_by`."""
    options: tuple[str, ...] = ()
    """Its other arguments, as in `[alpha=0.3,min_partition_size=5]`."""

    def needs_owners(self) -> bool:
        return self.by == "owner"

    def shares_of(self, images: Images, seed: int) -> list[np.ndarray]:
        return self.shares(require_owners(images) if self.needs_owners() else images.strata, seed)

    def deal(self, labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        try:
            from flwr_datasets import partitioner as library

            from datasets import Dataset  # slow to import
        except ImportError:
            raise InputError(f"partition.kind=flwr-datasets needs the extra: {EXTRA}") from None
        if self.partitioner not in library.__all__:
            raise unknown("partition.partitioner", self.partitioner, library.__all__)
        kind = getattr(library, self.partitioner)
        # Its partitioners count on shuffled rows, as FederatedDataset gives them.
        rows = rng.permutation(len(labels))
        try:
            with warnings.catch_warnings(action="ignore"):
                partitioner = kind(**self._gather_arguments(kind, int(rng.integers(2**31))))
                partitioner.dataset = Dataset.from_dict({self.by: labels[rows], "row": rows})
                numbers = range(partitioner.num_partitions)
                return [np.array(partitioner.load_partition(n)["row"][:]) for n in numbers]
        except Exception as error:  # it checks its arguments with errors of many kinds
            raise InputError(
                f"{self.partitioner} failed: {error!s:.300}\nCheck partition.options."
            ) from None

    def deals_by_label(self) -> bool:
        blind = ("Iid", "Size", "Linear", "Square", "Exponential")
        return self.by == "label" and not self.partitioner.startswith(blind)

    def _gather_arguments(self, kind: type, seed: int) -> dict[str, Any]:
        known = {"num_partitions": self.clients, "partition_by": self.by, "seed": seed}
        wanted = inspect.signature(kind).parameters
        arguments = {name: value for name, value in known.items() if name in wanted}
        for option in self.options:
            name, _, text = option.partition("=")
            arguments[name.strip()] = _parse_value(text)
        return arguments


def _parse_value(text: str) -> Any:
    """As in YAML, which by itself would take 1e-3 for a word."""
    value = yaml.safe_load(text)
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
