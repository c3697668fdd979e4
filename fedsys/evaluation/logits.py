"""Runs a model over a set of images, in batches, on a pool of threads."""

from collections.abc import Callable
from concurrent.futures import Executor

import torch
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.models.adapter import writes_to_itself
from fedsys.models.isolation import isolated
from fedsys.models.semantic import SemanticNet

BATCH = 32


def logits_of(model: nn.Module, images: Images, pool: Executor) -> Tensor:
    """In fp32 and evaluation mode, as `fedsys.load` gives the model."""
    return outputs_of(model, model, images, pool)


def without_channel(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """The model on one machine, where a semantic one's symbols meet no noise."""
    if isinstance(model, SemanticNet):
        return lambda inputs: model.receive(model.transmit(inputs))
    return model


def outputs_of(
    model: nn.Module, forward: Callable[[Tensor], Tensor], images: Images, pool: Executor
) -> Tensor:
    """What `forward`, which calls the model or a part of it, gives for each image."""
    device = next(model.eval().parameters()).device

    @torch.no_grad()
    def outputs_from(start: int) -> Tensor:
        inputs, _ = images[start : start + BATCH].tensors(device)
        with isolated(model, len(inputs), "evaluation", start):
            return forward(inputs).cpu()

    starts = range(0, len(images), BATCH)
    if writes_to_itself(model):
        return torch.cat([pool.submit(outputs_from, start).result() for start in starts])
    return torch.cat(list(pool.map(outputs_from, starts)))
