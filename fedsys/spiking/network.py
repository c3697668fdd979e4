"""Feed-forward spiking networks, and their conventional twins with ReLU and one time step."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.parts.randomness import Noise
from fedsys.spiking.block import EPS, MOMENTUM, NormLIF
from fedsys.spiking.encoders import Encoder, stretch
from fedsys.spiking.kernels.firing import Firing, Pool, apply_pool


class SpikeConv2d(nn.Conv2d):
    """3 x 3, padded, with no bias. It gives nn.Conv2d's result, but for rounding, and sooner.

    Torch's own convolution serves on a GPU, in bf16, and for widths that are no multiple of 16.

    For example:

        >>> spikes = (torch.rand(2, 16, 8, 8) < 0.1).float()
        >>> SpikeConv2d(16, 32)(spikes).shape
        torch.Size([2, 32, 8, 8])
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

    For example:

        >>> Readout(features=16, classes=10, steps=4)(torch.ones(4 * 2, 16)).shape
        torch.Size([2, 10])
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
        constant = self.encoder.is_constant and bool(remaining)
        if constant:
            x = self.encoder(images, 1, Noise(images, self.training, generator))
        else:
            x = self.encode(images, generator)
        x, done = _infer(remaining, x, constant)
        for position, layer in enumerate(remaining[done:], done):
            x = layer(x, constant=True) if constant and not position else layer(x)
        return x


def list_stepping(network: nn.Module) -> list[SpikingNet | NormLIF | Readout]:
    """The modules that count time steps."""
    return [m for m in network.modules() if isinstance(m, SpikingNet | NormLIF | Readout)]


def set_steps(network: nn.Module, steps: int) -> None:
    """Run for fewer time steps than it was built for. BNTT then uses its first statistics."""
    for module in list_stepping(network):
        module.steps = steps


def _infer(layers: Sequence[nn.Module], x: Tensor, constant: bool) -> tuple[Tensor, int]:
    """Evaluate as many of the first layers as can hand on packed spikes. Returns how many."""
    if torch.is_grad_enabled() or not x.is_cpu or torch.is_autocast_enabled("cpu"):
        return x, 0
    parts = list(takewhile(bool, (_open_layer(layer, x) for layer in layers)))
    if not parts:
        return x, 0
    from fedsys.spiking.kernels import inference  # numba is slow to import

    spikes: Tensor | inference.Packed = x
    for done, (weight, block, pool) in enumerate(filter(None, parts)):
        input_steps = 1 if constant and not done else block.steps
        firing = Firing(block.neuron, block.hard_reset, block.steps, input_steps, pool, False)
        if not inference.fits(spikes, weight, firing):
            return inference.unpack(spikes), done
        spikes = inference.fire(spikes, weight, block.tabulate(), firing, done + 1 < len(parts))
    return inference.unpack(spikes), len(parts)


def _open_layer(layer: nn.Module, x: Tensor) -> tuple[Tensor, NormLIF, Pool] | None:
    """Its weights, neurons and pooling, unless anyone could tell that it was not called."""
    if type(layer) is not Layer:
        return None
    synapses, block = layer.synapses, layer.neurons
    if type(synapses) is not SpikeConv2d or type(block) is not NormLIF or block.training:
        return None
    for module in (layer, synapses, block):
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return None
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return None
    weight = synapses.weight
    fits = weight.dtype == torch.float32 and len(weight) == block.channels
    return (weight, block, layer.pool) if fits and block.choose_path(x) == "fused" else None


class NormReLU(nn.Module):
    """The twin of NormLIF: batch normalisation, with a `shift` only as tdBN has one, then ReLU."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, shift: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if shift else None
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor, pool: Pool = None, *, shortcut: Tensor | None = None) -> Tensor:
        from_batch = self.training and x.numel() > self.weight.numel()
        mean, var = self.running_mean, self.running_var
        x = F.batch_norm(x, mean, var, self.weight, self.bias, from_batch, MOMENTUM, EPS)
        return apply_pool((x if shortcut is None else x + shortcut).relu_(), pool)


class Grouped(nn.Module):
    """Neurons behind group normalisation (Wu and He, arXiv 1803.08494), in place of their own.

    Each sample, at each step, is normalised by itself. So there are no statistics, and no sample
    bears on another. Spiking neurons still run on their kernels, with tables that change nothing.
    """

    def __init__(self, neurons: NormLIF | NormReLU, groups: int) -> None:
        super().__init__()
        channels = neurons.weight.shape[-1]
        most = max(1, min(groups, channels // 4))  # a dense layer's group needs several values
        self.norm = nn.GroupNorm(max(n for n in range(1, most + 1) if channels % n == 0), channels)
        self.norm.weight.data.copy_(neurons.weight.detach().reshape(-1, channels)[0])
        neutral = {"weight": 1.0, "running_mean": 0.0, "running_var": 1 - EPS}
        for name, value in neutral.items():
            table = torch.full_like(getattr(neurons, name), value)
            delattr(neurons, name)
            neurons.register_buffer(name, table, persistent=False)
        neurons.bias = None
        self.neurons = neurons.eval()

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def forward(self, x: Tensor, pool: Pool = None, **for_neurons: Any) -> Tensor:
        return self.neurons(self.norm(x), pool, **for_neurons)


class TwinNet(nn.Module):
    """From B x C x H x W images in [0, 1], or B x T x C x H x W frames, to B x classes logits."""

    def __init__(self, layers: Sequence[nn.Module], readout: nn.Linear, stretch: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.readout = readout
        self.stretch = stretch

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.decide(self.semantics(self.activations(images)))

    def activations(self, images: Tensor) -> Tensor:
        if images.dim() == 5:  # counts of events stay as they are, so that a zero costs nothing
            x = images.flatten(1, 2)
        else:
            x = 2 * (stretch(images) if self.stretch else images) - 1
        return self.layers[:-1](x.movedim(1, -1).contiguous().movedim(-1, 1))  # channels last

    def semantics(self, activations: Tensor) -> Tensor:
        return self.layers[-1](activations)

    def decide(self, semantics: Tensor) -> Tensor:
        return self.readout(semantics)
