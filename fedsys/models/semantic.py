"""XSFL's model: a picture goes in on the device, a few symbols cross, a class comes out."""

import math
from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal, cast

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models import resnet
from fedsys.models.backbones import Backbone
from fedsys.models.base import Kind, Model
from fedsys.models.features import Frozen
from fedsys.models.pretrained import OnBackbone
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
        return self._cross(self.transmit(images), Noise(images, self.training, generator))

    def _cross(self, symbols: Tensor, noise: Noise) -> Tensor:
        snrs_db = None
        if self.training and self.train_snr_db:
            low, high = self.train_snr_db
            snrs_db = low + (high - low) * noise.uniform(1)
        return self.receive(self.channel(symbols, noise, snrs_db))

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


class MeanOfMaps(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.compute_maps(images).mean((2, 3))


class FrozenSemanticNet(SemanticNet):
    """Its `backbone` is a `Frozen` mean of maps, so all else can train on stored features."""

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        features = self.backbone(images)
        # With stored features no picture is here to seed its noise. Their last bits depend on the
        # batch, so the order of some of them stands in for it.
        order = (features[:, :65].diff() > 0).float()
        symbols = self._symbols(self.semantic_encoder(features))
        return self._cross(symbols, Noise(order, self.training, generator))

    def transmit(self, images: Tensor) -> Tensor:
        return self._symbols(self.semantic_encoder(self.backbone(images)))

    def activations(self, images: Tensor) -> Tensor:
        return cast(Backbone, self.get_submodule("backbone.module.backbone")).compute_maps(images)

    def semantics(self, activations: Tensor) -> Tensor:
        return self.semantic_encoder(activations.mean((2, 3)))


class SemanticLink(Model):
    """The settings of all that follows a semantic model's backbone."""

    kind: ClassVar[Kind] = "semantic"
    features: int = Field(8, ge=1, le=4096)
    """L, the number of semantic features."""
    symbols: int = Field(16, ge=2, le=4096)
    """The real symbols that are sent for one picture."""
    channel: Fading = "awgn"
    """The channel that they cross, in training and in evaluation."""
    snr_db: SNR = 10.0
    """Its mean signal-to-noise ratio (SNR), in decibels."""
    train_snr_db: tuple[SNR, SNR] | None = None
    """A range such as `[-5,15]`, from which each training picture draws its own SNR."""


class SemanticModel(SemanticLink):
    """One whose convolutions train."""

    heatmap_zooms: ClassVar[tuple[int, ...]] = (1,)
    pooling: Pooling = "max"
    """What makes the features: each map's maximum, or its maximum and mean, batch-normalised."""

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
    """XSFL's encoders, channel and decoders, on four convolutions trained from scratch.

    For example:

        >>> from fedsys.models import Task
        >>> network = Semantic(symbols=16).build(Task(channels=3, side=32, classes=2)).eval()
        >>> symbols = network.transmit(torch.rand(1, 3, 32, 32))
        >>> symbols.shape, network.receive(symbols).shape
        (torch.Size([1, 16]), torch.Size([1, 2]))
    """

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
    """The semantic model on timm's ResNet-18, pretrained on ImageNet.

    For example:

        >>> model = SemanticResNet(stages=3, symbols=64, train_snr_db=(-5, 15))
    """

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


class SemanticPretrained(OnBackbone, SemanticLink):
    """The semantic model on a frozen backbone from Hugging Face. Only what follows that travels.

    For example:

        >>> model = SemanticPretrained(backbone="facebook/dinov2-small", image_size=98, symbols=64)
    """

    name: Literal["semantic-pretrained"] = "semantic-pretrained"

    def add_head(self, task: Task, backbone: Backbone) -> FrozenSemanticNet:
        frozen = Frozen(MeanOfMaps(backbone))
        _, width = frozen(torch.zeros(1, *task.input_shape)).shape
        sizes = width, self.features, self.symbols, task.classes
        channel = Channel(self.channel, self.snr_db)
        net = FrozenSemanticNet(frozen, *sizes, channel, train_snr_db=self.train_snr_db)
        # Training leaves the first weights as they are along whatever only new scenery shows.
        net.semantic_encoder.weight.data *= 0.1
        return net


def _make_block(
    groups: int, before: int, after: int, kernel: int = 3, stride: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, kernel, stride, (kernel - stride) // 2, bias=False)
    norm = nn.GroupNorm(math.gcd(groups, after), after) if groups else nn.BatchNorm2d(after)
    return [convolution, norm, nn.ReLU(inplace=True)]
