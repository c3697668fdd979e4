"""A pretrained backbone. timm's weights fit torchvision's ResNet-18, so timm is not needed."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.hub import WEIGHTS, fetch

REPOSITORY = "timm/resnet18.a1_in1k"
WIDTHS = (64, 128, 256, 512)
STEM = 4  # the modules before the first stage
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225


class ResNet18(nn.Sequential):
    """Up to the end of so many stages, for images in [0, 1]."""

    def __init__(self, stages: int = 4) -> None:
        from torchvision.models import resnet18  # slow to import

        super().__init__()
        for name, layer in list(resnet18().named_children())[: STEM + stages]:
            self.add_module(name, layer)
        scale = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        mean, std = self.get_buffer("scale")
        return super().forward((input - mean) / std)


def load_pretrained(backbone: nn.Module, path: Path | None) -> None:
    path = path or fetch(REPOSITORY, WEIGHTS, "Or set model.path to a copy of that file.")
    try:
        state = load_file(path)
        kept = dict(backbone.named_children())
        backbone.load_state_dict({k: v for k, v in state.items() if k.split(".")[0] in kept})
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{path} does not hold ResNet-18's weights ({error!s:.120}). "
            f"Set model.path to the model.safetensors of {REPOSITORY}."
        ) from None
