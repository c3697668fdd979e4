"""The convolutional spiking networks and their conventional twins."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field
from torch import nn

from fedsys.errors import InputError
from fedsys.models.base import Kind, Model
from fedsys.spiking import Neuron, NormLIF, Readout, SpikeConv2d
from fedsys.spiking.block import Norm, Reset
from fedsys.spiking.encoders import Encoder
from fedsys.spiking.network import Grouped, Layer, NormReLU, Residual, SpikingNet, TwinNet
from fedsys.tasks.base import Task


class Architecture(NamedTuple):
    blocks: tuple[tuple[int, ...], ...]
    """The widths of the 3 x 3 convolutions. Each block ends by halving the picture's side."""
    hidden: int
    xavier_gain: float | None = None
    """None keeps torch's own initialisation."""
    residual: bool = False
    """Two more convolutions, with a shortcut around them, follow each block."""


SIGN_NET = Architecture(((32, 32), (64,)), hidden=128)
VGG9_NET = Architecture(((64, 64), (128, 128), (256, 256, 256)), hidden=1024, xavier_gain=2.0)
RESIDUAL_NET = Architecture(((16, 32), (64,), (128,)), hidden=256, residual=True)


class Convolutional(Model):
    architecture: ClassVar[Architecture]
    width: float = Field(1.0, gt=0, le=8)
    """A factor on the width of every hidden layer."""
    pool: Literal["avg", "max", "stride"] = "avg"
    """How a picture's side is halved. Averaged spikes are no longer spikes, so they cost more."""
    groups: int = Field(0, ge=0, le=1024)
    """Normalise each sample by itself, in up to so many groups of channels, with no batch
    statistics. With 0 it is normalised by its batch. In a private run the default is 4."""

    def layers(
        self, task: Task, neurons: Callable[[int], nn.Module]
    ) -> tuple[list[nn.Module], nn.Linear]:
        """The hidden layers and the readout. None has a bias."""
        blocks, hidden, gain, residual = self.architecture
        # A conventional network has no steps, so it gets all of a sample's frames as channels.
        channels = task.channels * (1 if self.kind == "spiking" else task.frames or 1)
        side = task.side // 2 ** len(blocks)
        if not task.side:
            raise InputError(
                f"{self.name} is for pictures and frames, and the data is read as time series. "
                "Set model.name=spiking-mlp or gru, or data.axes=NHW if they are pictures."
            )
        if not side:
            raise InputError(f"{self.name} needs a data.image_size of {2 ** len(blocks)} or more.")
        layers: list[nn.Module] = []

        def layer(inputs: int, outputs: int, halves: bool = False) -> Layer:
            if halves and self.pool == "stride":
                strided = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
                return Layer(strided, neurons(outputs))
            convolution = self.convolution(inputs, outputs)
            pool = self.pool if halves and self.pool != "stride" else None
            return Layer(convolution, neurons(outputs), pool)

        for block in blocks:
            for position, width in enumerate(map(self._scale, block), 1):
                layers.append(layer(channels, width, halves=position == len(block)))
                channels = width
            if residual:
                layers.append(Residual(layer(channels, channels), layer(channels, channels)))
        if self.pool == "stride":  # which rounds an odd side up, where pooling rounds it down
            side = math.ceil(task.side / 2 ** len(blocks))
        hidden = self._scale(hidden)
        layers.append(Layer(nn.Linear(channels * side**2, hidden, bias=False), neurons(hidden)))
        readout = nn.Linear(hidden, task.classes, bias=False)
        if gain:
            for module in nn.ModuleList([*layers, readout]).modules():
                if isinstance(module, nn.Conv2d | nn.Linear):
                    nn.init.xavier_uniform_(module.weight, gain)
        return layers, readout

    def convolution(self, channels: int, outputs: int) -> nn.Conv2d:
        return nn.Conv2d(channels, outputs, 3, padding=1, bias=False)

    def _group(self, neurons: Callable[[int], Any]) -> Callable[[int], nn.Module]:
        return (lambda width: Grouped(neurons(width), self.groups)) if self.groups else neurons

    def _scale(self, width: int) -> int:
        return max(1, round(width * self.width))


class Spiking(Convolutional):
    kind: ClassVar[Kind] = "spiking"
    steps: int = Field(10, ge=1, le=1000)
    """T, the number of time steps."""
    leak: float = Field(0.9, gt=0, lt=1)
    """λ, the share of its potential that a neuron keeps from step to step."""
    threshold: float = Field(1.0, gt=0, le=1e30)
    """θ, the potential at which a neuron fires."""
    alpha: float = Field(0.3, gt=0, le=1e30)
    """α, the height of the surrogate gradient."""
    norm: Norm = "bntt"
    """Normalise each time step by itself (BNTT), or all steps together (tdBN)."""
    reset: Reset = "soft"
    """After a spike, subtract the threshold from the potential, or set it to zero."""
    fused: bool = True
    """On the CPU, use the fused kernels in place of plain SpikingJelly and torch."""
    triton: bool = True
    """On CUDA, use our Triton kernels if they pass their self-check. Untested on a GPU."""

    def idle(self) -> dict[str, str]:
        return {"norm": "groups"} if self.groups else {}

    def convolution(self, channels: int, outputs: int) -> nn.Conv2d:
        return (SpikeConv2d if self.fused else super().convolution)(channels, outputs)

    def build(self, task: Task, encoder: Encoder | None = None) -> SpikingNet:
        if encoder is None:
            raise ValueError(f"{self.name} needs an encoder.")
        neuron = Neuron(self.leak, self.threshold, self.alpha)
        neurons = partial(
            NormLIF,
            steps=self.steps,
            neuron=neuron,
            fused=self.fused,
            triton=self.triton,
            norm=self.norm,
            reset=self.reset,
        )
        layers, last = self.layers(task, self._group(neurons))
        readout = Readout(last.in_features, last.out_features, self.steps)
        readout.weight = last.weight
        return SpikingNet(encoder, self.steps, layers, readout)


class Twin(Convolutional):
    stretch: bool = True
    """Stretch each channel of a picture to [0, 1] first (Eq. 13), as the encoders do."""
    shift: bool = False
    """Give the normalisation a learnt shift, as the twin of a network with tdBN should have."""

    def idle(self) -> dict[str, str]:
        return {"shift": "groups"} if self.groups else {}

    def build(self, task: Task, encoder: Encoder | None = None) -> TwinNet:
        neurons = self._group(partial(NormReLU, shift=self.shift))
        return TwinNet(*self.layers(task, neurons), self.stretch)


class SpikingCNN(Spiking):
    """FedSNN-NRFE's network: three convolutions and two dense layers, with BNTT and LIF.

    For example:

        >>> from fedsys.models import Task
        >>> from fedsys.spiking.encoders import Direct
        >>> model = SpikingCNN(width=0.25, steps=2)
        >>> network = model.build(Task(channels=3, side=32, classes=10), Direct())
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    name: Literal["spiking-cnn"] = "spiking-cnn"
    architecture = SIGN_NET


class CNN(Twin):
    """The twin of spiking-cnn, with batch normalisation and ReLU.

    For example:

        >>> from fedsys.models import Task
        >>> network = CNN(width=0.25).build(Task(channels=3, side=32, classes=10))
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    name: Literal["cnn"] = "cnn"
    architecture = SIGN_NET


class SpikingVGG9(Spiking):
    """The Top-κ paper's network: seven convolutions and two dense layers, with BNTT and LIF.

    For example:

        >>> from fedsys.models import Task
        >>> from fedsys.spiking.encoders import Direct
        >>> model = SpikingVGG9(width=0.125, steps=2)
        >>> network = model.build(Task(channels=3, side=32, classes=10), Direct())
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    name: Literal["spiking-vgg9"] = "spiking-vgg9"
    architecture = VGG9_NET


class VGG9(Twin):
    """The twin of spiking-vgg9, with batch normalisation and ReLU.

    For example:

        >>> from fedsys.models import Task
        >>> network = VGG9(width=0.125).build(Task(channels=3, side=32, classes=10))
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    name: Literal["vgg9"] = "vgg9"
    architecture = VGG9_NET
    stretch: bool = False


class SpikingResNet(Spiking):
    """Ten convolutions, six of them in residual blocks, with tdBN and max pooling."""

    name: Literal["spiking-resnet"] = "spiking-resnet"
    architecture = RESIDUAL_NET
    pool: Literal["avg", "max", "stride"] = "max"
    norm: Norm = "tdbn"


class ResNet(Twin):
    """The twin of spiking-resnet, with batch normalisation and ReLU."""

    name: Literal["resnet"] = "resnet"
    architecture = RESIDUAL_NET
    pool: Literal["avg", "max", "stride"] = "max"
    shift: bool = True
