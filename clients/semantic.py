"""A client with a semantic model."""

from typing import cast

import torch
from torch import Tensor

from clients.client import Client
from fedsys.models.semantic import SemanticNet


class SemanticClient(Client):
    """Trains both halves through a simulated channel. In service, it runs only the device's."""

    @torch.no_grad()
    def transmit(self, images: Tensor) -> Tensor:
        """The symbols that this device sends in place of its pictures."""
        return cast(SemanticNet, self.model.eval()).transmit(images)
