"""An attack of your own. In this folder:

fedsys run quickstart partition.clients=8 attack.name=own_attack:Saboteur attack.scale=5
"""

import torch
from pydantic import Field
from torch import Tensor

from attacks import CollusiveAttack


class Saboteur(CollusiveAttack):
    """Undoes the benign step where it is largest, and agrees with it elsewhere."""

    share: float = Field(0.1, gt=0, le=1)
    """The share of the coordinates that it turns round."""
    scale: float = Field(10.0, ge=0)
    """How far, as a multiple of the benign mean."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        """From the m x d benign updates, the one that all `malicious` attackers send."""
        forged = benign.mean(0)
        largest = torch.topk(forged.abs(), max(1, int(self.share * len(forged)))).indices
        forged[largest] *= -self.scale
        return forged
