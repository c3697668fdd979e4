"""One round on one client, as an algorithm sees it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.act.fisher import trainable
from fedsys.models.isolation import isolated
from fedsys.parts.layout import widened
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.state import State, snapshot
from fedsys.training.losses import usual_loss
from fedsys.training.orders import Orders
from fedsys.training.trainer import Trainer
from fedsys.updates import Rejected
from fedsys.updates.coding import Coder
from fedsys.updates.extras import pack_extra, unpack_extras


class LocalRound:
    """Flat vectors here have a value for each weight, in the order of the model's state dict."""

    def __init__(self, trainer: Trainer, orders: Orders, coder: Coder, received: State) -> None:
        self.trainer = trainer
        self.orders = orders
        self.coder = coder
        self.key = (trainer.seed, orders.round, trainer.number)

        self.network = trainer.model
        self.data = trainer.data
        self.device = trainer.device
        self.layout = coder.model
        self.received = snapshot(received, self.device)
        """What the algorithm's `broadcast` has sent to this client."""
        self.lr = trainer.training.rate(orders.round, trainer.rounds)
        self.steps = 0
        """The optimiser's steps so far in this round."""

        own = self.network.state_dict(keep_vars=True)
        self.parameters = {name: own[name] for name in self.layout.weights}
        self.more_parameters: list[Tensor] = []
        """Tensors outside the network that the optimiser trains too."""
        self.stand_ins: Callable[[], State] = dict
        """Gives the weights that replace some of the network's in a forward pass."""
        self.trained: Tensor | None = None
        """Under ACT, the flat mask of the weights that are not frozen."""
        self.reach = 1.0
        """Under ACT, the share of the multiply-adds in layers that are not frozen whole."""
        self.generator = torch_generator(*self.key, "train", device=self.device)
        self.extras: State = {}
        self._passes = 0

    @cached_property
    def start(self) -> Tensor:
        """The global weights, flat."""
        return self.layout.flat.to(self.device, copy=True)

    @property
    def weights(self) -> Tensor:
        """A flat copy of the network's weights as they stand. Assign to it to set them."""
        return widened(torch.cat([weight.flatten() for weight in self.parameters.values()]))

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
        with isolated(self.network, len(images), *self.key, "pass", self._passes):
            return self.trainer.logits(images, self.generator, other)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The usual loss: the cross-entropy, with `train.tet` and `train.firing_penalty`."""
        return usual_loss(self.network, lambda: self.logits(images), labels, self.trainer.training)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy, with `train.label_smoothing`."""
        smoothing = self.trainer.training.label_smoothing
        return F.cross_entropy(logits, labels, label_smoothing=smoothing)

    def send(self, name: str, values: Tensor) -> Tensor:
        """Add an extra to the reply. Returns it as the server will read it, after compression."""
        rng = numpy_generator(*self.key, "extra", name)
        packed = pack_extra(name, values, self.coder, rng, self.upload_mask(values))
        self.extras |= packed
        with suppress(Rejected):  # NaN, which the server will report
            values = unpack_extras(packed, {name: tuple(values.shape)}, self.coder)[name]
        return values.to(self.device)

    def upload_mask(self, values: Tensor | None = None) -> Tensor | None:
        """Which of these values, or of the update, ACT lets this client send. None means all."""
        mask = self.trained
        share = self.orders.budget.first_upload
        if mask is None and share < 1:
            sent = self.update.detach() if values is None else values.flatten()
            mask = trainable(1, sent, 0, share)
        return None if mask is None else mask.to(self.layout.flat.device)
