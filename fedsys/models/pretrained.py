"""A pretrained backbone under a head: frozen, or with low-rank adapters."""

import re
from abc import abstractmethod
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from fedsys.errors import InputError
from fedsys.models.backbones import (
    Backbone,
    Blueprint,
    explain_failure,
    find_folder,
    read_blueprint,
)
from fedsys.models.base import Model
from fedsys.models.features import Frozen
from fedsys.spiking.encoders import Encoder
from fedsys.tasks.base import Task


class OnBackbone(Model):
    """A model that begins with a picture backbone from Hugging Face."""

    from_library: ClassVar[bool] = True
    backbone: str = Field("timm/resnet18.a1_in1k", min_length=1)
    """A model's name on the Hugging Face Hub, or a folder with its files."""
    image_size: int | None = Field(None, ge=4, le=1024)
    """The side to which pictures are enlarged for it. By default the one that it was trained at."""

    def build(self, task: Task, encoder: Encoder | None = None) -> nn.Module:
        if task.frames or not task.side or task.targets == "masks":
            raise InputError(
                f"{self.name} gives one answer for a picture, and this run has other samples, or "
                "masks. Choose another model.name."
            )
        if self.image_size and self.image_size < task.side:
            raise InputError(
                f"model.image_size is under the pictures' side of {task.side}. Set "
                f"data.image_size={self.image_size} too, which shrinks them only once."
            )
        folder = find_folder(self.backbone)
        return self._assemble(task, read_blueprint(folder), folder)

    def describe(self, network: nn.Module) -> dict[str, Any]:
        return next(m for m in network.modules() if isinstance(m, Backbone)).blueprint._asdict()

    def rebuild(self, task: Task, description: dict[str, Any]) -> nn.Module:
        return self._assemble(task, Blueprint(**description), None)

    def _assemble(self, task: Task, blueprint: Blueprint, folder: Path | None) -> nn.Module:
        side = self.image_size or max(blueprint.side, task.side)
        with explain_failure(f"At model.image_size={side}, {self.backbone}"), torch.no_grad():
            return self.add_head(task, Backbone(blueprint, side, folder).requires_grad_(False))

    @abstractmethod
    def add_head(self, task: Task, backbone: Backbone) -> nn.Module:
        """The whole network."""


class Pretrained(OnBackbone):
    """A picture backbone from Hugging Face, frozen, under a head. Only what trains travels."""

    name: Literal["pretrained"] = "pretrained"
    hidden: int = Field(0, ge=0, le=8192)
    """The width of a hidden layer in the head. With 0, the head is linear."""
    rank: int = Field(0, ge=0, le=256)
    """The rank of low-rank adapters (LoRA), which train beside the head. With 0, it has none."""

    def add_head(self, task: Task, backbone: Backbone) -> nn.Module:
        _, width = backbone(torch.zeros(1, *task.input_shape)).shape
        if self.rank:
            add_adapters(backbone.network, self.rank)
        layers = [nn.Linear(width, self.hidden), nn.ReLU()] if self.hidden else []
        head = nn.Sequential(*layers, nn.Linear(self.hidden or width, task.classes))
        first = backbone if self.rank else Frozen(backbone)
        return nn.Sequential(OrderedDict(backbone=first, head=head))


def add_adapters(network: nn.Module, rank: int) -> None:
    """W·x + B·A·x in each dense layer and full convolution (Hu et al., arXiv 2106.09685)."""
    from peft import LoraConfig, inject_adapter_in_model

    targets = [
        name
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.groups == 1)
    ]
    # As a list, each name would also match any longer one that ends in it.
    pattern = "|".join(map(re.escape, targets))
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), network)
