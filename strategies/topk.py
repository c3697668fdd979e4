"""Federated learning with Top-κ sparsification."""

from typing import Any

from fedsys.parts.state import State
from fedsys.round.types import Round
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

    def measure(self, round: Round, updates: list[Update], tensors: State) -> dict[str, float]:
        """`kept/NAME`: how often a coordinate of that array was sent (the paper's Fig. 5b)."""
        metrics = {}
        pieces = (update.delta.split(round.model.sizes) for update in updates)
        for name, sent in zip(round.model.weights, zip(*pieces, strict=True), strict=bool(updates)):
            kept = int(sum(piece.count_nonzero() for piece in sent))
            metrics[f"kept/{name}"] = kept / max(1, sum(map(len, sent)))
        return metrics
