"""A client with a semantic model."""

from typing import cast

import torch
from torch import Tensor

from clients.client import Client
from fedsys.models.semantic import SemanticNet


class SemanticClient(Client):
    """Trains both halves through a simulated channel. In service, it runs only the device's.

    For example:

        >>> from pathlib import Path
        >>> from clients import Memory, Training
        >>> from fedsys.data import Data
        >>> from fedsys.models import Semantic, Task
        >>> data = Data(name="digits", image_size=16).load(seed=0).train
        >>> network = Semantic(symbols=16).build(Task(channels=1, side=16, classes=10))
        >>> client = SemanticClient(network, data, Training(lr=0.05), Memory(Path("state")), 0)
        >>> client.transmit(torch.rand(2, 1, 16, 16)).shape
        torch.Size([2, 16])
    """

    @torch.no_grad()
    def transmit(self, images: Tensor) -> Tensor:
        """The symbols that this device sends in place of its pictures."""
        return cast(SemanticNet, self.model.eval()).transmit(images)
