"""The partitioners of flwr-datasets."""

import inspect
import warnings
from typing import Any, Literal

import numpy as np
import yaml

from fedsys.data.images import Images
from fedsys.data.partitions import Partition, require_owners
from fedsys.data.readers.huggingface import EXTRA
from fedsys.errors import InputError, unknown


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
        return self.shares(require_owners(images) if self.needs_owners() else images.labels, seed)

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
