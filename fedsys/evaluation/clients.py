"""How well the global model serves each client, where clients have test data of their own."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedsys.data import Images

PREFIX = "client_accuracy/"
WORST = "worst_client_accuracy"


def client_metrics(accuracies: Mapping[int, float]) -> dict[str, float]:
    metrics = {f"{PREFIX}{client}": accuracy for client, accuracy in accuracies.items()}
    return metrics | {WORST: min(accuracies.values())} if accuracies else {}


def by_owner(images: Images, predictions: np.ndarray, owners: Sequence[str]) -> dict[str, float]:
    """Client N is `owners[N]`. One that has no sample among `images` gets no score."""
    if images.owners is None:
        return {}
    names, inverse = np.unique(images.owners.astype(str), return_inverse=True)
    hits = np.bincount(inverse, predictions == images.labels)
    accuracies = dict(zip(names.tolist(), (hits / np.bincount(inverse)).tolist(), strict=True))
    scored = {client: accuracies[name] for client, name in enumerate(owners) if name in accuracies}
    return client_metrics(scored)


def client_accuracies(metrics: Mapping[str, float]) -> list[float]:
    return [value for name, value in metrics.items() if name.startswith(PREFIX)]
