"""What every model has in common."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Literal

from torch import nn

from fedsys.errors import InputError
from fedsys.parts.settings import Settings
from fedsys.spiking.encoders import Encoder
from fedsys.tasks.base import Task

Kind = Literal["conventional", "spiking", "semantic"]


class Model(Settings):
    """Builds a network from B x C x H x W images in [0, 1] to B x classes logits.

    If its `forward` has an argument named `generator`, that gets a seeded `torch.Generator` in
    training, as `Noise(images, self.training, generator)` takes it.
    """

    name: str
    init: Path | None = None
    """A finished run to start from. If its classes differ, the last layer starts afresh."""
    kind: ClassVar[Kind] = "conventional"
    gives_masks: ClassVar[bool] = False
    changing: ClassVar[tuple[str, ...]] = ()
    """Patterns for the names of buffers that change too seldom for a few trial steps to show it."""

    @abstractmethod
    def build(self, task: Task, encoder: Encoder | None = None) -> nn.Module:
        """A new network. Spiking ones need the encoder."""

    def initialise(self, network: nn.Module) -> None:
        """Give the server's first network its weights, if they are not to be random."""


def check_outputs(model: Model, task: Task) -> None:
    """Whether a built-in model answers for a sample or for each pixel, as the task needs."""
    spiking = "spiking-" * (model.kind == "spiking")
    if task.targets == "masks" and not model.gives_masks:
        raise InputError(f"{model.name} gives no masks. Set model.name={spiking}unet.")
    if task.targets not in ("masks", "any") and model.gives_masks:
        raise InputError(
            f"{model.name} gives masks. Set task.name=segmentation, or model.name={spiking}cnn."
        )
