"""The layers that weigh spikes: a convolution on the fused kernels, and the readout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SpikeConv2d(nn.Conv2d):
    """3 x 3, padded, with no bias. It gives nn.Conv2d's result, but for rounding, and sooner.

    Torch's own convolution serves on a GPU, in bf16, and for widths that are no multiple of 16.
    """

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__(channels, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        plain_floats = input.dtype == self.weight.dtype == torch.float32
        if input.is_cpu and plain_floats and not torch.is_autocast_enabled("cpu"):
            from fedsys.spiking.kernels import convolution  # numba is slow to import

            # The kernels check no bounds, so a wrong shape goes to torch, which names it.
            fits = input.dim() == 4 and input.shape[1] == self.weight.shape[1] and input.numel()
            if fits and (kernel := convolution.choose_kernel(self.weight)):
                return kernel.apply(input, self.weight)
        return super().forward(input)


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
