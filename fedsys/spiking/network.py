"""A feed-forward spiking classifier."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fedsys.randomness import Noise
from fedsys.spiking.encoders import Encoder


class Layer(nn.Module):
    """Synapses, then neurons, then 2 x 2 average pooling if asked."""

    def __init__(self, synapses: nn.Conv2d | nn.Linear, neurons: nn.Module, pool: bool) -> None:
        super().__init__()
        self.synapses, self.neurons, self.pool = synapses, neurons, pool

    def currents(self, x: Tensor) -> Tensor:
        if isinstance(self.synapses, nn.Linear):
            x = x.movedim(1, -1).flatten(1)  # in channels-last order, which needs no copy
        return self.synapses(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.neurons(self.currents(x), self.pool)


class SpikingNet(nn.Module):
    """From B x C x H x W images in [0, 1], or B x T x ... samples, to B x classes logits."""

    def __init__(
        self, encoder: Encoder, steps: int, layers: Sequence[Layer], readout: nn.Linear
    ) -> None:
        super().__init__()
        self.encoder, self.steps = encoder, steps
        self.layers, self.readout = nn.Sequential(*layers), readout

    def encode(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.encoder(images, self.steps, Noise(images, self.training, generator))

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.decide(self.semantics(self.activations(images, generator)))

    def activations(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The last convolution's pooled spikes."""
        return self.layers[:-1](self.encode(images, generator))

    def semantics(self, activations: Tensor) -> Tensor:
        """The last hidden layer's firing rates."""
        return self.layers[-1](activations).unflatten(0, (self.steps, -1)).mean(0)

    def decide(self, semantics: Tensor) -> Tensor:
        """The readout neither leaks nor fires: its potential is Σ_t W·s_t / T."""
        return self.readout(semantics)
