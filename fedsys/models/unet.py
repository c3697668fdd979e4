"""U-Nets, which give logits for each pixel: a spiking one and its conventional twin."""

from collections.abc import Callable
from typing import ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.convolutional import Convolutional, Spiking, Twin
from fedsys.spiking import Readout
from fedsys.spiking.block import Norm
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.network import Layer, SpikingNet
from fedsys.tasks.base import Task

WIDTHS = (16, 32, 64, 128, 256, 256, 256)
"""At the picture's own side, at half of it, and so on."""
BACKGROUND_LEAD = 3.0


class Level(nn.Module):
    """Down to half the side, through the levels below, and up again beside its own input.

    Nothing is averaged or interpolated, so spikes stay spikes and are only ever accumulated.
    """

    def __init__(self, down: Layer, below: nn.Module, up: Layer) -> None:
        super().__init__()
        self.down = down
        self.below = below
        self.up = up

    def forward(self, x: Tensor) -> Tensor:
        coarse = F.interpolate(self.below(self.down(x)), scale_factor=2)
        height, width = x.shape[2:]  # an odd side was rounded up
        return self.up(torch.cat([x, coarse[..., :height, :width]], 1))


class FixedNormLayer(Layer):
    """Its neurons only scale and shift their currents, and never take a batch's statistics."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class ToPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1)


class PixelReadout(Readout):
    """From (T·B) x H x W x features to B x classes x H x W logits."""

    def __init__(self, features: int, classes: int, steps: int) -> None:
        super().__init__(features, classes, steps, bias=True)
        # Most pixels are background. If the bias did not say so, every feature would learn to.
        nn.init.zeros_(self.bias)
        nn.init.constant_(self.bias[:1], BACKGROUND_LEAD)

    def of_rates(self, rates: Tensor) -> Tensor:
        return super().of_rates(rates).movedim(-1, 1)


class Segmenter(Convolutional):
    gives_masks: ClassVar[bool] = True
    depth: int = Field(3, ge=1, le=len(WIDTHS) - 1)
    """How often the picture's side is halved."""
    batch_norm: bool = True
    """Normalise by each batch. Switch it off where a client's pictures are all of one scene."""

    def idle(self) -> dict[str, str]:
        return super().idle() | {"pool": "name"} | ({"batch_norm": "groups"} if self.groups else {})

    def layers(
        self, task: Task, neurons: Callable[[int], nn.Module]
    ) -> tuple[list[nn.Module], nn.Linear]:
        if task.frames or not task.side:
            raise InputError(f"{self.name} is for pictures. Choose another model.name.")

        def layer(convolution: nn.Conv2d) -> Layer:
            nn.init.kaiming_normal_(convolution.weight)  # which keeps the scale without a norm
            kind = Layer if self.batch_norm else FixedNormLayer
            return kind(convolution, neurons(convolution.out_channels)).train()

        def level(outer: int, inner: int, *rest: int) -> Level:
            down = layer(nn.Conv2d(outer, inner, 3, stride=2, padding=1, bias=False))
            below = level(inner, *rest) if rest else layer(self.convolution(inner, inner))
            return Level(down, below, layer(self.convolution(outer + inner, outer)))

        widths = [self._scale(width) for width in WIDTHS[: self.depth + 1]]
        layers = [layer(self.convolution(task.channels, widths[0])), level(*widths), ToPixels()]
        return layers, PixelReadout(widths[0], task.classes, steps=1)


class UNet(Segmenter, Twin):
    """For segmentation: a U-Net with batch normalisation and ReLU, the twin of spiking-unet."""

    name: Literal["unet"] = "unet"
    stretch: bool = False
    shift: bool = True


class SpikingUNet(Segmenter, Spiking):
    """For segmentation: a U-Net with tdBN and LIF, whose skip connections carry spikes."""

    name: Literal["spiking-unet"] = "spiking-unet"
    norm: Norm = "tdbn"

    def build(self, task: Task, encoder: Encoder | None = None) -> SpikingNet:
        network = super().build(task, encoder)
        features = network.readout.in_features
        network.readout = PixelReadout(features, task.classes, self.steps)
        return network
