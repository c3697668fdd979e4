"""A codec of your own, with state. In this folder:

fedsys run quickstart strategy.name=own_codec:Signs
"""

import numpy as np
import torch
from torch import Tensor

from fedsys.updates import Layout, TensorCodec


class Signs(TensorCodec):
    """One bit for each weight, and one scale. What that leaves out is sent in later rounds."""

    def compress(self, update: Tensor, layout: Layout) -> dict[str, Tensor]:
        update += self.state.get("residual", 0)
        bits = np.packbits((update > 0).numpy(force=True))
        sent = {"bits": torch.from_numpy(bits), "scale": update.abs().mean()}
        self.state["residual"] = update - self.decompress(sent, layout)
        return sent

    def decompress(self, sent: dict[str, Tensor], layout: Layout) -> Tensor:
        bits = np.unpackbits(sent["bits"].numpy(force=True))[: layout.size]
        return sent["scale"] * (2 * torch.from_numpy(bits).to(sent["scale"]) - 1)
