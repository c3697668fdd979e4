"""The networks, each built from its settings."""

from fedsys.models.base import Model
from fedsys.models.convolutional import (
    CNN,
    VGG9,
    ResNet,
    SpikingCNN,
    SpikingMLP,
    SpikingResNet,
    SpikingVGG9,
)
from fedsys.models.semantic import Semantic, SemanticResNet
from fedsys.models.unet import SpikingUNet, UNet
from fedsys.tasks.base import Task

MODELS = (
    SpikingCNN,
    CNN,
    SpikingVGG9,
    VGG9,
    SpikingResNet,
    ResNet,
    Semantic,
    SemanticResNet,
    SpikingMLP,
    SpikingUNet,
    UNet,
)

__all__ = [
    "CNN",
    "VGG9",
    "Model",
    "Semantic",
    "SemanticResNet",
    "SpikingCNN",
    "SpikingMLP",
    "SpikingVGG9",
    "Task",
]
