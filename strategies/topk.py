"""Federated learning with Top-κ sparsification."""

from typing import Any

from flwr.app import MetricRecord

from fedsys.updates import Update
from fedsys.updates.codecs import TopKCodec
from strategies.fedavg import FedAvgSNN


class TopK(FedAvgSNN):
    """Clients send only the largest `kappa` share of their update.

    They have to code their replies: fedsys's do, and yours do with `clients.compression_mod`.
    The other arguments are FedAvgSNN's.
    """

    def __init__(self, kappa: float = 0.1, error_feedback: bool = False, **options: Any) -> None:
        super().__init__(codec=TopKCodec(kappa=kappa, error_feedback=error_feedback), **options)

    def report(self, updates: list[Update]) -> MetricRecord:
        """Adds `kept/NAME`: how often a coordinate of that array was sent (the paper's Fig. 5b)."""
        metrics = super().report(updates)
        pieces = (update.delta.split(self.model.sizes) for update in updates)
        for name, sent in zip(self.model.weights, zip(*pieces, strict=True), strict=bool(updates)):
            kept = int(sum(piece.count_nonzero() for piece in sent))
            metrics[f"kept/{name}"] = kept / max(1, sum(map(len, sent)))
        return metrics
