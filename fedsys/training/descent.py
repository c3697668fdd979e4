"""The steps of gradient descent that a client takes in a round."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedsys.models.isolation import isolate
from fedsys.parts.layout import widen
from fedsys.system.hardware import autocast
from fedsys.training.batches import augment, batch_stream, cap_batches, rebalance
from fedsys.training.graphs import record_graph
from fedsys.training.hooks import Chain
from fedsys.training.local_round import LocalRound
from fedsys.training.optimizers import SGD, AdamW, Optimizer

OPTIMIZERS = {"sgd": SGD, "adamw": AdamW}
READ_AT_ONCE = 200_000
"""In values of samples."""


def descend(local: LocalRound, hooks: Chain) -> float:
    """Returns the mean loss."""
    optimizer = make_optimizer(local)
    local.network.train()
    total_loss = torch.zeros((), device=local.device)
    for images, labels in load_batches(local):
        count = len(images)
        loss = _backpropagate(local, hooks, *hooks.batch(images, labels))
        if hooks.defining("gradient"):
            _correct_gradients(local, hooks)
        optimizer.step()
        local.steps += 1
        local.samples += count
        total_loss += count * loss
    return float(total_loss) / local.samples


def make_optimizer(local: LocalRound) -> Optimizer:
    training = local.trainer.training
    learnt = [*local.parameters.values(), *local.more_parameters]
    return OPTIMIZERS[training.optimizer](learnt, training, local.lr, local.memory, local.trained)


def load_batches(local: LocalRound) -> Iterator[tuple[Tensor, Tensor]]:
    """This round's, augmented. Small ones are read many at a time, as each reading has its cost."""
    training, are_masks = local.trainer.training, local.trainer.objective.targets == "masks"
    at_once = max(1, READ_AT_ONCE // (training.batch_size * math.prod(local.data.sample_shape)))
    drawn = _draw_batches(local)
    while batches := list(islice(drawn, at_once)):
        sizes = [len(batch) for batch in batches]
        images, labels = local.data[np.concatenate(batches)].tensors(local.device)
        for batch in zip(images.split(sizes), labels.split(sizes), strict=True):
            yield (
                augment(*batch, training, local.generator, are_masks)
                if training.augments
                else batch
            )


def _draw_batches(local: LocalRound) -> Iterator[np.ndarray]:
    """The indices of this round's batches."""
    trainer = local.trainer
    training = trainer.training
    number = local.context.round
    steps = training.steps(len(local.data))
    place = (number - 1) * steps
    if training.batches:
        place = int(local.memory.get("place", 0))
        local.memory["place"] = torch.tensor(place + steps)
    key = (trainer.seed, trainer.number)
    batches: Iterator[np.ndarray]
    batches = islice(batch_stream(len(local.data), training.batch_size, place, *key), steps)
    if training.balance:
        batches = rebalance(batches, local.data.labels, training.balance, *key, number)
    return cap_batches(batches, local.max_samples)


@torch.enable_grad()
def _backpropagate(local: LocalRound, hooks: Chain, images: Tensor, labels: Tensor) -> Tensor:
    """Returns the loss, and leaves each weight's gradient."""
    trainer = local.trainer
    training = trainer.training

    def usual_loss(images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        with autocast(local.device, training.precision):
            return trainer.loss(partial(trainer.logits, images, generator, {}), labels)

    graphed = training.cuda_graphs and images.is_cuda and len(images) == training.batch_size
    # A graph cannot follow what changes from one client to the next.
    graphed = graphed and not (hooks.defining("begin") or hooks.defining("loss"))
    graphed = graphed and not local.more_parameters
    graphed = graphed and all(weight.requires_grad for weight in local.parameters.values())
    with isolate(local.network, len(images), *local.key, local.steps):
        if graphed and (replay := record_graph(local.network, usual_loss, images, labels)):
            return replay(images, labels, local.generator)
        with autocast(local.device, training.precision):
            loss = hooks.loss(images, labels)
        loss.backward()
    return loss.detach()


def _correct_gradients(local: LocalRound, hooks: Chain) -> None:
    """A weight that has no gradient, such as a constant, counts as zero and stays as it is."""
    weights = list(local.parameters.values())
    pieces = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
    gradient = hooks.gradient(widen(torch.cat([piece.flatten() for piece in pieces])))
    for piece, corrected in zip(pieces, gradient.split(local.layout.sizes), strict=True):
        piece.copy_(corrected.view(piece.shape))
