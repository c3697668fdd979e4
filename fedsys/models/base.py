"""What every model has in common."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from torch import nn

from fedsys.settings import Settings
from fedsys.spiking.encoders import Encoder

Kind = Literal["conventional", "spiking", "semantic"]


class Task(NamedTuple):
    """What a network is built for: the shape of a sample, and a number of classes."""

    channels: int
    side: int
    """The side of a square picture or frame. 0 for a time series."""
    classes: int
    frames: int = 0
    """The time steps of a sample. 0 for a picture."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        step = (self.channels, self.side, self.side) if self.side else (self.channels,)
        return (self.frames, *step) if self.frames else step

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.input_shape if self.frames else (self.side, self.side, self.channels)


class Model(Settings):
    """Builds a network from B x C x H x W images in [0, 1] to B x classes logits.

    If its `forward` has an argument named `generator`, that gets a seeded `torch.Generator` in
    training, as `Noise(images, self.training, generator)` takes it.
    """

    name: str
    init: Path | None = None
    """A finished run to start from. If its classes differ, the last layer starts afresh."""
    kind: ClassVar[Kind] = "conventional"
    changing: ClassVar[tuple[str, ...]] = ()
    """Patterns for the names of buffers that change too seldom for a few trial steps to show it."""

    @abstractmethod
    def build(self, task: Task, encoder: Encoder | None = None) -> nn.Module:
        """A new network. Spiking ones need the encoder."""

    def initialise(self, network: nn.Module) -> None:
        """Give the server's first network its weights, if they are not to be random."""
