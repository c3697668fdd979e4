"""A feed-forward spiking classifier."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fedsys.parts.randomness import Noise
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.kernels.firing import Pool
from fedsys.spiking.synapses import Readout


class Layer(nn.Module):
    """Synapses, then neurons, then 2 x 2 pooling if asked."""

    def __init__(
        self, synapses: nn.Conv2d | nn.Linear, neurons: nn.Module, pool: Pool = None
    ) -> None:
        super().__init__()
        self.synapses = synapses
        self.neurons = neurons
        self.pool = pool

    def currents(self, x: Tensor) -> Tensor:
        if isinstance(self.synapses, nn.Linear):
            x = x.movedim(1, -1).flatten(1)  # in channels-last order, which needs no copy
        return self.synapses(x)

    def forward(self, x: Tensor, **for_neurons: Any) -> Tensor:
        return self.neurons(self.currents(x), self.pool, **for_neurons)


class Residual(nn.Module):
    """Two layers. The input is added to the second's currents, so that the output stays spikes."""

    def __init__(self, first: Layer, second: Layer) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), shortcut=x)


class SpikingNet(nn.Module):
    """From B x C x H x W images in [0, 1], or B x T x ... samples, to B x classes logits."""

    def __init__(
        self, encoder: Encoder, steps: int, layers: Sequence[nn.Module], readout: Readout
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.steps = steps
        self.layers = nn.Sequential(*layers)
        self.readout = readout

    def encode(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.encoder(images, self.steps, Noise(images, self.training, generator))

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.readout(self._run_layers(self.layers, images, generator))

    def activations(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The last convolution's pooled spikes."""
        return self._run_layers(self.layers[:-1], images, generator)

    def semantics(self, activations: Tensor) -> Tensor:
        """The last hidden layer's firing rates."""
        return self.readout.rates(self.layers[-1](activations))

    def decide(self, semantics: Tensor) -> Tensor:
        return self.readout.of_rates(semantics)

    def _run_layers(
        self, layers: nn.Module, images: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """An input that is the same at every step goes through the first synapses only once."""
        remaining = list(layers.children())
        if self.encoder.is_constant and remaining:
            x = self.encoder(images, 1, Noise(images, self.training, generator))
            x = remaining.pop(0)(x, constant=True)
        else:
            x = self.encode(images, generator)
        for layer in remaining:
            x = layer(x)
        return x
