"""FedProx (Li et al., arXiv 1812.06127)."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from fedsys.training.algorithm import Algorithm
from fedsys.training.local_round import LocalRound


class FedProx(Algorithm):
    """Holds each client near the global model x, by adding (μ/2)·‖y - x‖² to its loss."""

    name: Literal["fedprox"] = "fedprox"
    mu: float = Field(0.01, ge=0, le=1e30)
    """μ, the strength of the pull towards the global model."""

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        # g + μ·(y - x). It is left out of the loss, so that train_loss compares with other runs'.
        return gradient.add_(local.update, alpha=self.mu)
