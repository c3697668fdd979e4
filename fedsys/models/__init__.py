"""The networks, each built from its settings."""

from fedsys.models.base import Model
from fedsys.models.convolutional import (
    CNN,
    VGG9,
    ResNet,
    SpikingCNN,
    SpikingResNet,
    SpikingVGG9,
)
from fedsys.models.dense import MLP, SpikingMLP
from fedsys.models.features import Frozen
from fedsys.models.pretrained import Pretrained
from fedsys.models.recurrent import GRU
from fedsys.models.semantic import Semantic, SemanticPretrained, SemanticResNet
from fedsys.models.unet import SpikingUNet, UNet
from fedsys.tasks.base import Task

MODELS = (
    SpikingCNN,
    CNN,
    SpikingVGG9,
    VGG9,
    SpikingResNet,
    ResNet,
    GRU,
    Pretrained,
    Semantic,
    SemanticResNet,
    SemanticPretrained,
    SpikingMLP,
    MLP,
    SpikingUNet,
    UNet,
)

__all__ = [
    "CNN",
    "MLP",
    "VGG9",
    "Frozen",
    "Model",
    "Semantic",
    "SemanticPretrained",
    "SemanticResNet",
    "SpikingCNN",
    "SpikingMLP",
    "SpikingVGG9",
    "Task",
]
