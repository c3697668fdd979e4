"""The last layer of a spiking classifier."""

import torch.nn.functional as F
from torch import Tensor, nn


class Readout(nn.Linear):
    """From (T·B) x features spikes to B x classes logits: Σ_t W·s_t / T, with no leak or firing.

    A network that ends in one can be trained with `train.tet`.
    """

    def __init__(self, features: int, classes: int, steps: int, bias: bool = False) -> None:
        super().__init__(features, classes, bias)
        self.steps = steps

    def forward(self, input: Tensor) -> Tensor:
        return self.of_rates(self.rates(input))

    def rates(self, spikes: Tensor) -> Tensor:
        return spikes.unflatten(0, (self.steps, -1)).mean(0)

    def of_rates(self, rates: Tensor) -> Tensor:
        """The logits for each row, be it a sample's rates or one step's spikes."""
        return F.linear(rates, self.weight, self.bias)
