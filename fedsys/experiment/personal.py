"""A model for each client: what stays at home, and the samples on which each is judged."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import nn

from fedsys.data import Images
from fedsys.data.names import abridge
from fedsys.errors import InputError
from fedsys.models.isolation import isolate
from fedsys.models.layers import list_layers
from fedsys.parts.layout import Layout, Roles
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import Settings
from fedsys.spiking import NormLIF
from fedsys.spiking.network import NormReLU
from fedsys.tasks.base import Task
from fedsys.training.settings import Training

CHOICES = ("none", "head", "norm", "all")
NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, NormLIF, NormReLU)


class Personal(Settings):
    weights: Literal["none", "head", "norm", "all"] | tuple[str, ...] = "none"
    """What each client keeps for itself: `none`, the `head`, each `norm`, `all`, or a list of
    patterns such as `[layers.0.*]`."""
    finetune: int = Field(0, ge=0, le=10**6)
    """The epochs for which each client trains its own copy of the last model."""
    lr: float = Field(0.01, gt=0, le=1e30)
    """The learning rate of that fine-tuning."""
    score: bool = False
    """Score each client on test samples of its own, also if all have the global model."""

    @field_validator("weights", mode="before")
    @classmethod
    def _wrap_lone_pattern(cls, weights: Any) -> Any:
        return [weights] if isinstance(weights, str) and weights not in CHOICES else weights

    def idle(self) -> dict[str, str]:
        return {} if self.finetune else {"lr": "finetune"}

    def plan_tuning(self, training: Training) -> Training | None:
        changes = {"epochs": self.finetune, "batches": None, "lr": self.lr, "schedule": "constant"}
        return training.model_copy(update=changes) if self.finetune else None

    def mark(self, roles: Roles, network: nn.Module, task: Task) -> Roles:
        """The roles, with those tensors personal that would otherwise travel."""
        state = network.state_dict(keep_vars=True)
        roles = roles or Layout(state).roles
        chosen = set(self._choose(network, task))
        travelling = [name for name, role in roles.items() if role in ("shared", "statistic")]
        personal: Roles = {name: "personal" for name in travelling if state[name] in chosen}
        if not personal:
            raise InputError(
                f"personal.weights finds nothing that is trained. The network has "
                f"{abridge(travelling, 30)}."
            )
        return roles | personal

    def _choose(self, network: nn.Module, task: Task) -> list[torch.Tensor]:
        state = network.state_dict(keep_vars=True)
        if self.weights == "head":
            with isolate(network.eval(), 1, "head"):
                layers = list_layers(network, torch.zeros(task.input_shape))
            return [*next((layer.parameters for layer in layers[::-1] if layer.parameters), [])]
        if self.weights == "norm":
            norms = (module for module in network.modules() if isinstance(module, NORMS))
            return [tensor for norm in norms for tensor in norm.state_dict(keep_vars=True).values()]
        chosen = []
        for pattern in ["*"] if self.weights == "all" else self.weights:
            found = [name for name in state if fnmatchcase(f"{name}.", f"{pattern}.*")]
            if not found:
                raise InputError(
                    f"personal.weights has {pattern!r}, and the network has {abridge(state, 30)}."
                )
            chosen += [state[name] for name in found]
        return chosen


def deal_held_out(
    held_out: Images, train: Images, shares: Sequence[np.ndarray], owners: Sequence[str]
) -> list[np.ndarray]:
    """For each client, the indices of held-out samples that are like its training samples.

    An owner gets its own. Otherwise each class is dealt in the proportions in which they hold it.
    """
    if owners and held_out.owners is not None:
        whose = held_out.owners.astype(str)
        if not np.isin(whose, owners).any():
            raise InputError(
                "No client has test samples of its own, as all are of other owners. Remove "
                "data.test_owners, or the settings of personal models."
            )
        return [np.flatnonzero(whose == owner) for owner in owners]
    rng = numpy_generator("own samples")
    client_of = np.full(len(held_out), -1)
    holders = np.repeat(np.arange(len(shares)), list(map(len, shares)))
    classes = train.strata[np.concatenate(shares)]
    for label in np.intersect1d(held_out.strata, classes):
        members = rng.permutation(np.flatnonzero(held_out.strata == label))
        among = holders[classes == label]
        # Evenly spaced among the class's training samples, so each gets its share to within one.
        places = (np.arange(len(members)) + rng.random()) * len(among) / len(members)
        client_of[members] = among[places.astype(int)]
    return [np.flatnonzero(client_of == client) for client in range(len(shares))]
