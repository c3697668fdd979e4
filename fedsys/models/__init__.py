"""The networks, each built from its settings."""

from fedsys.models.base import Model, Task
from fedsys.models.convolutional import CNN, SpikingCNN

MODELS = (SpikingCNN, CNN)

__all__ = ["CNN", "Model", "SpikingCNN", "Task"]
