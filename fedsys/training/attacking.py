"""A client's side of an attack that trains."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.base import LocalAttack
from fedsys.models.isolation import isolated
from fedsys.parts.randomness import torch_generator
from fedsys.training.algorithm import Hooks
from fedsys.training.local_round import LocalRound


@dataclass
class Attacking(Hooks):
    """It spoils each batch, and the finished update."""

    attack: LocalAttack
    classes: int = 0

    def begin(self, local: LocalRound) -> None:
        if type(self.attack).labels is not LocalAttack.labels:
            # A client may lack some classes, so only the network knows how many there are.
            image, _ = local.data[:1].tensors(local.device)
            generator = torch_generator("classes", device=local.device)
            with isolated(local.network.eval(), 1, "classes"):
                self.classes = local.trainer.logits(image, generator, {}).shape[1]

    def batch(self, local: LocalRound, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.attack.poison_batch(images, self.attack.labels(labels, self.classes))

    def finish(self, local: LocalRound) -> None:
        generator = torch_generator(*local.key, "attack", device=local.device)
        update = local.update
        with torch.enable_grad():  # an attack may optimise what it sends
            spoilt = self.attack.update(update, generator)
        local.update = spoilt
