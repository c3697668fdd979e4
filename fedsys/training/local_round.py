"""One round on one client, as its hooks see it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedsys.data import Images
from fedsys.errors import Rejected
from fedsys.models.isolation import isolate
from fedsys.models.scaling import standardise_targets
from fedsys.parts.context import Context, P
from fedsys.parts.layout import Sharing, widen
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.state import State, snapshot
from fedsys.runs.memory import Memory
from fedsys.system.hardware import pick_device
from fedsys.tasks.base import Objective
from fedsys.tasks.classification import Classification
from fedsys.training.settings import Training
from fedsys.updates.uplink import Uplink


@dataclass
class Trainer:
    """A client as training sees it: a network, its samples and its settings."""

    model: nn.Module
    data: Images
    training: Training
    memory: Memory
    number: int = 0
    seed: int = 0
    rounds: int = 1
    simulated: bool = False
    sharing: Sharing = field(default_factory=Sharing, kw_only=True)
    objective: Objective = field(default_factory=Classification, kw_only=True)
    permit: Callable[[Any], None] = field(default=lambda account: None, kw_only=True)
    """Raises InputError if a privacy account would go past what the device's owner allows."""

    @property
    def device(self) -> torch.device:
        return pick_device(self.training.device)

    def logits(self, images: Tensor, generator: torch.Generator, weights: State) -> Tensor:
        """The model's answer, with `weights` standing in for those of its own that they name."""
        if weights:
            return functional_call(self.model, weights, (images, generator))
        return self.model(images, generator)

    def loss(self, forward: Callable[[], Tensor], labels: Tensor) -> Tensor:
        """The usual loss of the answer that `forward` gets from the model."""
        outputs, labels = (standardise_targets(self.model, own) for own in (forward(), labels))
        return self.objective.compute_loss(outputs, labels, self.training.label_smoothing)


class LocalRound:
    """Flat vectors here have a value for each weight, in the order of the model's state dict.

    For example:

        >>> from fedsys.training import Algorithm
        >>> class PerStep(Algorithm):
        ...     def finish(self, local: LocalRound):
        ...         local.update = local.update / local.steps
    """

    def __init__(self, trainer: Trainer, context: Context, uplink: Uplink, received: State) -> None:
        self.trainer = trainer
        self.context = context
        self.uplink = uplink
        self.key = context.key
        self.memory = context.tensors
        """All that this client remembers."""

        self.network = trainer.model
        self.data = trainer.data
        self.device = trainer.device
        self.layout = context.layout
        self.received = snapshot(received, self.device)
        """What the algorithm's `broadcast` has sent to this client."""
        self.lr = trainer.training.rate(context.round, trainer.rounds)
        self.steps = 0
        """The optimiser's steps so far in this round."""
        self.samples = 0
        """The samples that those steps have trained on."""
        self.parameters: State = {}

        # Hooks may change these as they begin.
        self.more_parameters: list[Tensor] = []
        """Tensors outside the flat vector that the optimiser trains too."""
        self.stand_ins: Callable[[], State] = dict
        """Gives the weights that replace some of the network's in a forward pass."""
        self.trained: Tensor | None = None
        """The flat mask of the weights that may move, if not all."""
        self.sendable: Callable[[Tensor | None], Tensor | None] = lambda values: self.trained
        """Gives the mask of what may be sent of an extra, or for None of the update."""
        self.max_samples: int | None = None
        self.descend: Callable[[Any], float] | None = None
        """Given the chain of hooks, it takes the round's steps in place of the usual ones."""
        self.disclosed: dict[str, float] | None = None
        """If set, the reply has these metrics and no others."""

        self.claims: dict[str, float] = {}
        """What the reply says of the work, beside the samples and the loss."""
        self.more_passes = 0.0
        """Work beside the steps, in forward passes of a sample."""
        self.extras: State = {}
        self.cleanup = ExitStack()
        """Unwinds when training is over, or has failed."""
        self.earlier_loss: Callable[[Tensor, Tensor], Tensor] | None = None
        self._passes = 0

    def adopt_network(self) -> Self:
        """What it trains are the network's own tensors."""
        own = self.network.state_dict(keep_vars=True)
        self.parameters = {name: own[name] for name in self.layout.weights}
        personal = (own[name] for name in self.trainer.sharing.personal)
        self.more_parameters = [tensor for tensor in personal if tensor.requires_grad]
        return self

    @cached_property
    def generator(self) -> torch.Generator:
        return torch_generator(*self.key, "train", device=self.device)

    @cached_property
    def start(self) -> Tensor:
        """The global weights, flat."""
        return self.layout.flat.to(self.device, copy=True)

    @property
    def weights(self) -> Tensor:
        """A flat copy of the network's weights as they stand. Assign to it to set them."""
        return widen(torch.cat([weight.flatten() for weight in self.parameters.values()]))

    @weights.setter
    def weights(self, flat: Tensor) -> None:
        for name, values in self.layout.unflatten(flat).items():
            self.parameters[name].detach().copy_(values)

    @property
    def update(self) -> Tensor:
        """How far the weights have moved from the global ones. Assign to it to set them."""
        return self.weights - self.start

    @update.setter
    def update(self, update: Tensor) -> None:
        self.weights = self.start + update

    def logits(self, images: Tensor, weights: Tensor | None = None) -> Tensor:
        """The network's answer; or the one that it would give with these flat `weights`."""
        other = self.stand_ins()
        if weights is not None:
            statistics = self.layout.statistics_of(self.network.state_dict())
            other = self.layout.unflatten(weights) | snapshot(statistics, self.device)
        self._passes += 1
        with isolate(self.network, len(images), *self.key, "pass", self._passes):
            return self.trainer.logits(images, self.generator, other)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The usual loss; or that of the algorithms before this one, if they define any."""
        if self.earlier_loss:
            return self.earlier_loss(images, labels)
        return self.trainer.loss(partial(self.logits, images), labels)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy, with `train.label_smoothing`."""
        return Classification().compute_loss(logits, labels, self.trainer.training.label_smoothing)

    def send(self, name: str, values: Tensor) -> Tensor:
        """Add an extra to the reply. Returns it as the server will read it, after compression."""
        rng = numpy_generator(*self.key, "extra", name)
        packed = self.uplink.pack_extra(name, values, rng, self.upload_mask(values))
        self.extras |= packed
        with suppress(Rejected):  # NaN, which the server will report
            values = self.uplink.unpack_extras(packed, {name: tuple(values.shape)})[name]
        return values.to(self.device)

    def upload_mask(self, values: Tensor | None = None) -> Tensor | None:
        mask = self.sendable(values)
        return None if mask is None else mask.to(self.layout.flat.device)

    def lend(self, part: P, owner: str) -> P:
        """Give a part its context for the rest of the training."""
        return self.cleanup.enter_context(self.context.lend(part, owner, device=self.device))
