"""The steps of gradient descent that a client takes in a round."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedsys.models.isolation import isolated
from fedsys.parts.layout import widened
from fedsys.parts.state import State
from fedsys.system.hardware import autocast
from fedsys.training.adamw import AdamW
from fedsys.training.algorithm import Algorithm, Hooks
from fedsys.training.augmentation import augmented
from fedsys.training.batches import batch_stream, capped, rebalanced
from fedsys.training.graphs import graph_of
from fedsys.training.local_round import LocalRound
from fedsys.training.losses import usual_loss
from fedsys.training.optimizers import SGD

OPTIMIZERS = {"sgd": SGD, "adamw": AdamW}


def descend(
    local: LocalRound, algorithm: Algorithm, hooks: Sequence[Hooks], state: State
) -> tuple[int, float]:
    """Returns the number of images trained on, and their mean loss."""
    training = local.trainer.training
    learnt = [*local.parameters.values(), *local.more_parameters]
    optimizer = OPTIMIZERS[training.optimizer](learnt, training, local.lr, state, local.trained)
    correcting = [hook for hook in hooks if hook.defines("gradient")]

    local.network.train()
    samples = 0
    total_loss = torch.zeros((), device=local.device)
    for batch in _batches(local, state):
        images, labels = local.data[batch].tensors(local.device)
        images = augmented(images, training, local.generator)
        for hook in hooks:
            images, labels = hook.batch(local, images, labels)
        loss = _backward(local, algorithm, images, labels)
        if correcting:
            _correct_gradients(local, correcting)
        optimizer.step()
        local.steps += 1
        samples += len(batch)
        total_loss += len(batch) * loss
    return samples, float(total_loss) / samples


def _batches(local: LocalRound, state: State) -> Iterator[np.ndarray]:
    """The indices of this round's batches."""
    trainer = local.trainer
    training = local.trainer.training
    steps = training.steps(len(local.data))
    place = (local.orders.round - 1) * steps
    if training.batches:
        place = int(state.get("place", 0))
        state["place"] = torch.tensor(place + steps)
    key = (trainer.seed, trainer.number)
    batches: Iterator[np.ndarray]
    batches = islice(batch_stream(len(local.data), training.batch_size, place, *key), steps)
    if training.balance:
        batches = rebalanced(batches, local.data.labels, training.balance, *key, local.orders.round)
    budget = local.orders.budget
    return capped(batches, budget.first_samples if local.trained is None else budget.samples)


@torch.enable_grad()
def _backward(local: LocalRound, algorithm: Algorithm, images: Tensor, labels: Tensor) -> Tensor:
    """Returns the loss, and leaves each weight's gradient."""
    network = local.network
    training = local.trainer.training

    def loss_of(images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        with autocast(local.device, training.precision):
            forward = partial(local.trainer.logits, images, generator, {})
            return usual_loss(network, forward, labels, training)

    # A graph cannot follow what changes from one client to the next.
    usual = type(algorithm).loss is Algorithm.loss and not local.more_parameters
    graphed = training.cuda_graphs and images.is_cuda and usual
    graphed &= len(images) == training.batch_size and local.reach == 1
    with isolated(network, len(images), *local.key, local.steps):
        if graphed and (graph := graph_of(network, loss_of, images, labels)):
            return graph(images, labels, local.generator)
        with autocast(local.device, training.precision):
            loss = algorithm.loss(local, images, labels)
        loss.backward()
    return loss.detach()


def _correct_gradients(local: LocalRound, hooks: Sequence[Hooks]) -> None:
    """A weight that has no gradient, such as a constant, counts as zero and stays as it is."""
    weights = list(local.parameters.values())
    pieces = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
    gradient = widened(torch.cat([piece.flatten() for piece in pieces]))
    for hook in hooks:
        gradient = hook.gradient(local, gradient)
    for piece, corrected in zip(pieces, gradient.split(local.layout.sizes), strict=True):
        piece.copy_(corrected.view(piece.shape))
