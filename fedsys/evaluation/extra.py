"""Metrics of a user's own."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal

from torch import Tensor, nn

from fedsys.data import Images
from fedsys.parts.settings import Settings
from fedsys.parts.state import Part


class NoMetric(Settings):
    """The built-in metrics alone."""

    name: Literal["none"] = "none"


class Metric(Part):
    """Measures more of the global model, in each round that is evaluated."""

    name: str

    @abstractmethod
    def measure(
        self, logits: Tensor, labels: Tensor, network: nn.Module, images: Images
    ) -> Mapping[str, float | Tensor]:
        """Numbers by name. The network has given these N x classes logits for those images."""
