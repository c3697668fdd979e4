"""A client as training sees it: a network, its images and its settings."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedsys.data import Images
from fedsys.parts.state import State
from fedsys.runs.memory import Memory
from fedsys.system.hardware import pick_device
from fedsys.training.settings import Training
from fedsys.updates.sharing import Sharing


@dataclass
class Trainer:
    model: nn.Module
    data: Images
    training: Training
    memory: Memory
    number: int = 0
    seed: int = 0
    rounds: int = 1
    simulated: bool = False
    sharing: Sharing = field(default_factory=Sharing, init=False)

    @property
    def device(self) -> torch.device:
        return pick_device(self.training.device)

    def logits(self, images: Tensor, generator: torch.Generator, weights: State) -> Tensor:
        """The model's answer, with `weights` standing in for those of its own that they name."""
        if weights:
            return functional_call(self.model, weights, (images, generator))
        return self.model(images, generator)
