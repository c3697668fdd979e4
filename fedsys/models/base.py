"""What every model has in common."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

from torch import nn

from fedsys.errors import InputError
from fedsys.parts.settings import Settings
from fedsys.spiking.encoders import Encoder
from fedsys.system.plugins import is_own
from fedsys.tasks.base import Task

Kind = Literal["conventional", "spiking", "semantic"]


class Model(Settings):
    """Builds a network from B x C x H x W images in [0, 1] to B x classes logits.

    If its `forward` has an argument named `generator`, that gets a seeded `torch.Generator` in
    training, as `Noise(images, self.training, generator)` takes it.

    For example:

        >>> from fedsys.models import Task
        >>> class Linear(Model):
        ...     def build(self, task, encoder=None):
        ...         dense = torch.nn.Linear(task.channels * task.side**2, task.classes)
        ...         return torch.nn.Sequential(torch.nn.Flatten(), dense)
        >>> Linear(name="own:Linear").build(Task(1, 8, 10))(torch.rand(2, 1, 8, 8)).shape
        torch.Size([2, 10])
    """

    name: str
    init: Path | None = None
    """A finished run to start from. If its classes differ, the last layer starts afresh."""
    kind: ClassVar[Kind] = "conventional"
    gives_masks: ClassVar[bool] = False
    changing: ClassVar[tuple[str, ...]] = ()
    """Patterns for the names of buffers that change too seldom for a few trial steps to show it."""
    from_library: ClassVar[bool] = False
    """Its layers are another library's, so it is adapted and tried out as a user's own is."""

    @property
    def is_foreign(self) -> bool:
        return self.from_library or is_own(self.name)

    @abstractmethod
    def build(self, task: Task, encoder: Encoder | None = None) -> nn.Module:
        """A new network. Spiking ones need the encoder."""

    def initialise(self, network: nn.Module) -> None:
        """Give the server's first network its weights, if they are not to be random."""

    def describe(self, network: nn.Module) -> dict[str, Any]:
        """What `build` has read elsewhere, as JSON holds it. A finished run keeps it."""
        return {}

    def rebuild(self, task: Task, description: dict[str, Any]) -> nn.Module:
        """The network again, with any weights, from what `describe` gave and nothing else."""
        return self.build(task)


def check_outputs(model: Model, task: Task) -> None:
    """Whether a built-in model answers for a sample or for each pixel, as the task needs."""
    spiking = "spiking-" * (model.kind == "spiking")
    if task.targets == "masks" and not model.gives_masks:
        raise InputError(f"{model.name} gives no masks. Set model.name={spiking}unet.")
    if task.targets not in ("masks", "any") and model.gives_masks:
        raise InputError(
            f"{model.name} gives masks. Set task.name=segmentation, or model.name={spiking}cnn."
        )
