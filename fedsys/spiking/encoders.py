"""Encoders turn images in [0, 1] into the input of each time step."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fedsys.parts.randomness import Noise
from fedsys.parts.settings import Settings

KERNEL_SIZE = 3


class Encoder(Settings):
    """Turns pictures into a spiking network's input at each step. A subclass defines `encode`.

    For example:

        >>> from fedsys.spiking import Noise
        >>> class Coins(Encoder):
        ...     def encode(self, x, steps, noise):
        ...         return (noise.uniform(steps, *x.shape[2:]) < x).float()
        >>> images = torch.rand(2, 3, 8, 8)
        >>> Coins(name="own:Coins")(images, 4, Noise(images, training=False)).unique()
        tensor([0., 1.])
    """

    name: str
    emits_spikes: ClassVar[bool] = True
    """Spikes are accumulated by the first layer. Anything else has to be multiplied."""
    is_constant: ClassVar[bool] = False
    """It gives the same input at every step."""

    def __call__(self, images: Tensor, steps: int, noise: Noise) -> Tensor:
        """B x C x H x W images to (T·B) x C x H x W inputs, channels last."""
        if images.dim() == 2:  # each standardised feature of a row is a channel of one pixel
            return self(images.sigmoid()[..., None, None], steps, noise).flatten(1)
        x = self.encode(images.contiguous().unsqueeze(1), steps, noise).transpose(0, 1)
        return x.movedim(2, -1).contiguous().flatten(0, 1).movedim(-1, 1)

    @abstractmethod
    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        """B x 1 x C x H x W to B x T x C x H x W."""

    def fitted(self, side: int, channels: int, batch_size: int, epochs: int) -> Self:
        """This encoder, with any setting that follows from the experiment filled in."""
        return self


def stretch(x: Tensor) -> Tensor:
    """x* = (x - min)/(max - min), for each channel of each image.   (Eq. 13)"""
    if x.shape[-2:] == (1, 1):  # a row's feature
        return x
    low, high = x.amin((-2, -1), keepdim=True), x.amax((-2, -1), keepdim=True)
    return (x - low) / (high - low).clamp_min(1e-6)


def receptive_field(x: Tensor, g: Tensor) -> Tensor:
    """With q = x + g: 1 where q ≥ x and q ≥ g, -1 where q ≤ x and q ≤ g, else 0.   (Eq. 16)

    That is, the common sign of x and g. The paper's x* is never negative, which would leave only
    the noise, so each channel is centred first.
    """
    x = stretch(x)
    x = x - x.mean((-2, -1), keepdim=True)
    return (g * x).gt_(0).mul_(x.sign())


class NRFE(Encoder):
    """Neuronal receptive field encoding, with G ~ N(μ_g, σ_g²) drawn anew at each step."""

    name: Literal["nrfe"] = "nrfe"
    mean: float | None = None
    """μ_g. By default from Eq. 14."""
    std: PositiveFloat | None = None
    """σ_g. By default from Eq. 15."""

    def fitted(self, side: int, channels: int, batch_size: int, epochs: int) -> Self:
        mean = side / (2 * (side - KERNEL_SIZE))  # Eq. 14, as Σ(2i - 1) = s²
        std = batch_size * channels * epochs / (side - KERNEL_SIZE)  # Eq. 15
        return self.model_copy(
            update={"mean": mean if self.mean is None else self.mean, "std": self.std or std}
        )

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        if self.mean is None or self.std is None:
            raise ValueError("NRFE needs its mean and std: set them, or call fitted().")
        return receptive_field(x, noise.normal(steps, *x.shape[2:]).mul_(self.std).add_(self.mean))


class Gaussian(Encoder):
    """The paper's FedSNN baseline: NRFE with G ~ N(0, 1)."""

    name: Literal["gaussian"] = "gaussian"

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        return receptive_field(x, noise.normal(steps, *x.shape[2:]))


class Rate(Encoder):
    """A spike with probability x*."""

    name: Literal["rate"] = "rate"

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        return noise.uniform(steps, *x.shape[2:]).lt_(stretch(x))


class SignedRate(Encoder):
    """sign(v) with probability gain·|v|, where v = 2x* - 1."""

    name: Literal["signed-rate"] = "signed-rate"
    gain: float = Field(1.0, gt=0, le=1)
    """The firing probability of a black or white pixel."""
    stretch: bool = True
    """Stretch each channel to [0, 1] first (Eq. 13)."""

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        v = 2 * (stretch(x) if self.stretch else x) - 1
        return noise.uniform(steps, *x.shape[2:]).lt_(self.gain * v.abs()).mul_(torch.sign(v))


class SigmaDelta(Encoder):
    """Signed spikes at the rate v = 2x* - 1, evenly spaced and not drawn at random.

    s_t = round(t·v) - round((t - 1)·v), so T steps carry v to within 1/(2T).
    """

    name: Literal["sigma-delta"] = "sigma-delta"

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        # Steps go first and channels last from the start, which saves turning all T steps.
        v = (2 * stretch(x) - 1)[:, 0].permute(0, 2, 3, 1).contiguous()
        times = torch.arange(steps + 1, device=x.device, dtype=x.dtype).view(-1, 1, 1, 1, 1)
        return (times * v).round_().diff(dim=0).permute(1, 0, 4, 2, 3)


class Direct(Encoder):
    """The image itself at every step, as v = 2x* - 1."""

    name: Literal["direct"] = "direct"
    emits_spikes: ClassVar[bool] = False
    is_constant: ClassVar[bool] = True

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        return (2 * stretch(x) - 1).expand(-1, steps, -1, -1, -1)


class Frames(Encoder):
    """No encoder: the time axis of event frames or of a time series gives the steps."""

    name: Literal["none"] = "none"

    def __call__(self, images: Tensor, steps: int, noise: Noise) -> Tensor:
        """B x T x C x H x W frames, or B x T x C series, with time folded into the batch."""
        if images.dim() == 3 and images.shape[1] == steps:
            return images.transpose(0, 1).flatten(0, 1)
        return super().__call__(images, steps, noise)

    def encode(self, x: Tensor, steps: int, noise: Noise) -> Tensor:
        if x.dim() != 6 or x.shape[2] != steps:
            raise ValueError(f"Expected B x {steps} x C x H x W frames, or B x {steps} x C series.")
        return x[:, 0]


ENCODERS = (NRFE, Gaussian, Rate, SignedRate, SigmaDelta, Direct, Frames)
