"""Simulated clients that train together: each step is one pass over all their weights."""

import time
from collections.abc import Sequence
from itertools import groupby, zip_longest

import torch
from torch import Tensor

from clients.client import Client
from fedsys.models.isolation import isolate
from fedsys.parts.state import State
from fedsys.system.hardware import name_gpu_memory, to_device
from fedsys.training.descent import load_batches, make_optimizer
from fedsys.training.hooks import Job
from fedsys.training.local_round import LocalRound
from fedsys.updates.replies import Reply

Batch = tuple[Tensor, Tensor]


@name_gpu_memory()
@torch.no_grad()
def answer_together(
    clients: Sequence[Client], jobs: Sequence[Job], home: torch.device
) -> list[Reply]:
    """What each would answer alone, but for rounding. They share a network, and have no hooks."""
    started = time.perf_counter()
    rounds: list[LocalRound] = []
    for client, job in zip(clients, jobs, strict=True):
        is_alike = rounds and job.download is jobs[0].download and not job.downlink
        rounds.append(client.open(job, home, rounds[0].layout if is_alike else None))
    # Clients of one size lie side by side, and so do those that have steps left.
    cohort = Cohort(sorted(rounds, key=lambda local: -len(local.data)))
    with clients[0].sharing.holding_still(clients[0].model):
        losses = dict(zip(cohort.rounds, cohort.descend(), strict=True))
    models = dict(zip(cohort.rounds, cohort.models, strict=True))
    pace = (time.perf_counter() - started) / sum(local.samples for local in rounds)
    return [
        client.reply(job, own, to_device(models[own], home), losses[own], pace * own.samples)
        for client, job, own in zip(clients, jobs, rounds, strict=True)
    ]


class Cohort:
    """Each tensor that travels, stacked with a row for each client."""

    def __init__(self, rounds: list[LocalRound]) -> None:
        self.rounds = rounds
        first = self.first = rounds[0]
        first.trainer.sharing.load(first.network, first.layout.state)  # for what is frozen
        self.stacks = {name: self._stack(name) for name in first.layout.state}
        rows = zip(*(stack.unbind() for stack in self.stacks.values()), strict=True)
        self.models = [dict(zip(self.stacks, row, strict=True)) for row in rows]
        for local, model in zip(rounds, self.models, strict=True):
            local.parameters = {name: model[name] for name in first.layout.weights}
        self.optimizers = [make_optimizer(local) for local in rounds]

    def _stack(self, name: str) -> Tensor:
        """A matrix lies transposed, as its gradient comes from a batched product."""
        tensors = [local.layout.state[name] for local in self.rounds]
        if tensors[0].dim() != 2:
            return torch.stack(tensors).to(self.first.device)
        turned = {id(matrix): matrix for matrix in tensors}
        turned = {key: matrix.T.contiguous() for key, matrix in turned.items()}
        return torch.stack([turned[id(matrix)] for matrix in tensors]).to(self.first.device).mT

    def descend(self) -> list[float]:
        """Returns each client's mean loss."""
        totals = torch.zeros(len(self.rounds), device=self.first.device)
        for batches in zip_longest(*map(load_batches, self.rounds)):
            end = 0
            for size, alike in groupby(batches, lambda batch: len(batch[0]) if batch else 0):
                own = list(alike)
                rows, end = slice(end, end + len(own)), end + len(own)
                if size:
                    totals[rows] += size * self._step(rows, own)
        return [t / local.samples for t, local in zip(totals.tolist(), self.rounds, strict=True)]

    def _step(self, rows: slice, batches: list[Batch]) -> Tensor:
        """These clients' batches are of one size. Returns their losses."""
        first, trainer = self.first, self.first.trainer
        images, labels = (_stack_batches(part) for part in zip(*batches, strict=True))
        state = {name: stack[rows].detach() for name, stack in self.stacks.items()}
        weights = [state[name].requires_grad_() for name in first.layout.weights]

        def compute_loss(state: State, images: Tensor, labels: Tensor) -> Tensor:
            return trainer.loss(lambda: trainer.logits(images, first.generator, state), labels)

        with torch.enable_grad(), isolate(first.network, images.shape[1], "cohort"):
            # In fp32, since under vmap a normalisation cannot take bf16 beside its own weights.
            losses = torch.vmap(compute_loss)(state, images, labels)
            gradients = torch.autograd.grad(losses.sum(), weights, allow_unused=True)

        for name, stack in zip(first.layout.weights, gradients, strict=True):
            for model, gradient in zip(
                self.models[rows], () if stack is None else stack, strict=False
            ):
                model[name].grad = gradient
        for local, optimizer in zip(self.rounds[rows], self.optimizers[rows], strict=True):
            optimizer.step()
            local.steps += 1
            local.samples += images.shape[1]
        return losses.detach()


def _stack_batches(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(batches)).unflatten(0, (len(batches), -1))
