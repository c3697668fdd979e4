"""The networks, each built from its settings."""

from fedsys.models.base import Model, Task
from fedsys.models.convolutional import CNN, VGG9, SpikingCNN, SpikingVGG9

MODELS = (SpikingCNN, CNN, SpikingVGG9, VGG9)

__all__ = ["CNN", "VGG9", "Model", "SpikingCNN", "SpikingVGG9", "Task"]
