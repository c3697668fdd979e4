"""The papers' convolutional networks, spiking and conventional."""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field
from torch import nn

from fedsys.errors import InputError
from fedsys.models.base import Kind, Model, Task
from fedsys.models.twin import NormReLU, TwinNet
from fedsys.spiking import BNTTLIF, Neuron
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.network import Layer, SpikingNet
from fedsys.spiking.synapses import SpikeConv2d


class Architecture(NamedTuple):
    blocks: tuple[tuple[int, ...], ...]
    """The widths of the 3 x 3 convolutions. Each block ends in average pooling."""
    hidden: int
    xavier_gain: float | None = None
    """None keeps torch's own initialisation."""


SIGN_NET = Architecture(((32, 32), (64,)), hidden=128)
VGG9_NET = Architecture(((64, 64), (128, 128), (256, 256, 256)), hidden=1024, xavier_gain=2.0)


class Convolutional(Model):
    architecture: ClassVar[Architecture]
    width: float = Field(1.0, gt=0, le=8)
    """A factor on the width of every hidden layer."""

    def layers(
        self, task: Task, neurons: Callable[[int], nn.Module]
    ) -> tuple[list[Layer], nn.Linear]:
        """The hidden layers and the readout. None has a bias."""
        blocks, hidden, gain = self.architecture
        channels, side = task.channels, task.side // 2 ** len(blocks)
        if not task.side:
            raise InputError(
                f"{self.name} is for pictures and frames, and the data is read as time series. "
                "Set model.name=spiking-mlp, or data.axes=NHW if they are pictures."
            )
        if not side:
            raise InputError(f"{self.name} needs a data.image_size of {2 ** len(blocks)} or more.")
        layers: list[Layer] = []
        for block in blocks:
            for position, width in enumerate(map(self._scaled, block), 1):
                convolution = self.convolution(channels, width, first=not layers)
                layers.append(Layer(convolution, neurons(width), pool=position == len(block)))
                channels = width
        hidden = self._scaled(hidden)
        dense = nn.Linear(channels * side**2, hidden, bias=False)
        layers.append(Layer(dense, neurons(hidden), pool=False))
        readout = nn.Linear(hidden, task.classes, bias=False)
        if gain:
            for synapses in [layer.synapses for layer in layers] + [readout]:
                nn.init.xavier_uniform_(synapses.weight, gain)
        return layers, readout

    def convolution(self, channels: int, outputs: int, first: bool) -> nn.Conv2d:
        return nn.Conv2d(channels, outputs, 3, padding=1, bias=False)

    def _scaled(self, width: int) -> int:
        return max(1, round(width * self.width))


class Spiking(Convolutional):
    kind: ClassVar[Kind] = "spiking"
    steps: int = Field(10, ge=1, le=1000)
    """T, the number of time steps."""
    leak: float = Field(0.9, gt=0, lt=1)
    """λ, the share of its potential that a neuron keeps from step to step."""
    threshold: float = Field(1.0, gt=0)
    """θ, the potential at which a neuron fires."""
    alpha: float = Field(0.3, gt=0)
    """α, the height of the surrogate gradient."""
    fused: bool = True
    """On the CPU, use the fused kernels in place of plain SpikingJelly and torch."""
    triton: bool = False
    """On CUDA, use the fused Triton kernels in place of SpikingJelly. Untested on a GPU."""

    def convolution(self, channels: int, outputs: int, first: bool) -> nn.Conv2d:
        if self.fused and not first:  # an encoder's output is too dense to gain
            return SpikeConv2d(channels, outputs)
        return super().convolution(channels, outputs, first)

    def build(self, task: Task, encoder: Encoder | None = None) -> SpikingNet:
        if encoder is None:
            raise ValueError(f"{self.name} needs an encoder.")
        neuron = Neuron(self.leak, self.threshold, self.alpha)
        layers, readout = self.layers(
            task, lambda width: BNTTLIF(width, self.steps, neuron, self.fused, self.triton)
        )
        return SpikingNet(encoder, self.steps, layers, readout)


class Twin(Convolutional):
    stretch: bool = True
    """Stretch each channel of each image to [0, 1] first (Eq. 13), as the encoders do."""

    def build(self, task: Task, encoder: Encoder | None = None) -> TwinNet:
        return TwinNet(*self.layers(task, NormReLU), self.stretch)


class SpikingCNN(Spiking):
    """FedSNN-NRFE's network: three convolutions and two dense layers, with BNTT and LIF."""

    name: Literal["spiking-cnn"] = "spiking-cnn"
    architecture = SIGN_NET


class CNN(Twin):
    """The twin of spiking-cnn, with batch normalisation and ReLU."""

    name: Literal["cnn"] = "cnn"
    architecture = SIGN_NET


class SpikingVGG9(Spiking):
    """The Top-κ paper's network: seven convolutions and two dense layers, with BNTT and LIF."""

    name: Literal["spiking-vgg9"] = "spiking-vgg9"
    architecture = VGG9_NET


class VGG9(Twin):
    """The twin of spiking-vgg9, with batch normalisation and ReLU."""

    name: Literal["vgg9"] = "vgg9"
    architecture = VGG9_NET
    stretch: bool = False
