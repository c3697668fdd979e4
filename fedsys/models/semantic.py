"""XSFL's model: a picture goes in on the device, a few symbols cross, a class comes out."""

import math
from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models import resnet
from fedsys.models.base import Kind, Model
from fedsys.parts.randomness import Noise
from fedsys.semantic.channel import Channel, Fading, unit_power
from fedsys.spiking.encoders import Encoder
from fedsys.tasks.base import Task

SNR = Annotated[float, Field(ge=-100, le=300)]
Pooling = Literal["max", "max+mean"]


class SemanticNet(nn.Module):
    """`transmit` is the device's half, and `receive` the server's."""

    heatmap_zooms: tuple[int, ...] = (1,)

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        features: int,
        symbols: int,
        classes: int,
        channel: Channel,
        pooling: Pooling = "max",
        train_snr_db: tuple[float, float] | None = None,
    ) -> None:
        super().__init__()
        self.train_snr_db = train_snr_db
        self.backbone = backbone
        self.channel = channel
        self.norm = nn.BatchNorm1d(2 * width, affine=False) if pooling == "max+mean" else None
        self.semantic_encoder = nn.Linear(2 * width if self.norm else width, features)
        self.channel_encoder = nn.Linear(features, symbols)
        self.channel_decoder = nn.Linear(symbols, symbols)
        self.semantic_decoder = nn.Linear(symbols, classes)

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        noise = Noise(images, self.training, generator)
        snrs_db = None
        if self.training and self.train_snr_db:
            low, high = self.train_snr_db
            snrs_db = low + (high - low) * noise.uniform(1)
        return self.receive(self.channel(self.transmit(images), noise, snrs_db))

    def transmit(self, images: Tensor) -> Tensor:
        """X = C(S(x)), at unit power.   (Eq. 1)"""
        return self._symbols(self.semantics(self.activations(images)))

    def receive(self, symbols: Tensor) -> Tensor:
        """The logits S⁻¹(C⁻¹(Y)).   (Eq. 3)"""
        return self.semantic_decoder(self.channel_decoder(symbols).relu())

    def activations(self, images: Tensor) -> Tensor:
        return self.backbone(images.contiguous(memory_format=torch.channels_last))

    def semantics(self, activations: Tensor) -> Tensor:
        pooled = F.adaptive_max_pool2d(activations, 1).flatten(1)  # a flame may fill one cell
        if self.norm:
            # Pretrained maps share a large offset, which would take up all the symbols' power.
            pooled = self.norm(torch.cat([pooled, activations.mean((2, 3))], 1))
        return self.semantic_encoder(pooled)

    def decide(self, semantics: Tensor) -> Tensor:
        return self.receive(self._symbols(semantics))

    def _symbols(self, semantics: Tensor) -> Tensor:
        return unit_power(self.channel_encoder(semantics))


class SemanticModel(Model):
    kind: ClassVar[Kind] = "semantic"
    heatmap_zooms: ClassVar[tuple[int, ...]] = (1,)
    features: int = Field(8, ge=1, le=4096)
    """L, the number of semantic features."""
    pooling: Pooling = "max"
    """What they are made from: each map's maximum, or its maximum and mean, batch-normalised."""
    symbols: int = Field(16, ge=2, le=4096)
    """The real symbols that are sent for one picture."""
    channel: Fading = "awgn"
    """The channel that they cross, in training and in evaluation."""
    snr_db: SNR = 10.0
    """Its mean signal-to-noise ratio (SNR), in decibels."""
    train_snr_db: tuple[SNR, SNR] | None = None
    """A range such as `[-5,15]`, from which each training picture draws its own SNR."""

    def build(self, task: Task, encoder: Encoder | None = None) -> SemanticNet:
        channel = Channel(self.channel, self.snr_db)
        sizes = self.features, self.symbols, task.classes
        net = SemanticNet(*self.backbone(task), *sizes, channel, self.pooling, self.train_snr_db)
        net.heatmap_zooms = self.heatmap_zooms
        return net

    @abstractmethod
    def backbone(self, task: Task) -> tuple[nn.Module, int]:
        """The convolutions, and the number of maps that they give."""


class Semantic(SemanticModel):
    """XSFL's encoders, channel and decoders, on four convolutions trained from scratch."""

    name: Literal["semantic"] = "semantic"
    width: float = Field(1.0, gt=0, le=8)
    """A factor on the width of every convolution."""
    groups: int = Field(0, ge=0, le=1024)

    def backbone(self, task: Task) -> tuple[nn.Module, int]:
        if task.side < 16:
            raise InputError("The semantic model needs a data.image_size of 16 or more.")
        n = max(1, round(16 * self.width))
        block = partial(_make_block, self.groups)
        # Each halving works on 2 x 2 tiles, so a cell of the last map is where a heatmap has it.
        layers = [
            *block(task.channels, n, kernel=2, stride=2),
            nn.MaxPool2d(2),
            *block(n, 2 * n),
            nn.MaxPool2d(2),
            *block(2 * n, 4 * n),
            *block(4 * n, 4 * n),
        ]
        return nn.Sequential(*layers), 4 * n


class SemanticResNet(SemanticModel):
    """The semantic model on timm's ResNet-18, pretrained on ImageNet."""

    name: Literal["semantic-resnet18"] = "semantic-resnet18"
    heatmap_zooms: ClassVar[tuple[int, ...]] = (1, 2, 3)  # its last map has only a few cells
    path: Path | None = None
    """Its model.safetensors. By default it comes from Hugging Face."""
    stages: int = Field(4, ge=1, le=4)
    """How many of its four stages are kept. One fewer doubles the heatmaps' resolution."""

    def backbone(self, task: Task) -> tuple[nn.Module, int]:
        if task.side < 64:
            raise InputError("semantic-resnet18 needs a data.image_size of 64 or more.")
        return resnet.ResNet18(self.stages), resnet.WIDTHS[self.stages - 1]

    def initialise(self, network: nn.Module) -> None:
        resnet.load_pretrained(network.get_submodule("backbone"), self.path)


def _make_block(
    groups: int, before: int, after: int, kernel: int = 3, stride: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, kernel, stride, (kernel - stride) // 2, bias=False)
    norm = nn.GroupNorm(math.gcd(groups, after), after) if groups else nn.BatchNorm2d(after)
    return [convolution, norm, nn.ReLU(inplace=True)]
