"""What a server can read from one update: the classes that made it, and perhaps the pictures."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.models.isolation import isolate
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import torch_generator
from fedsys.spiking import NormLIF, SpikeConv2d
from fedsys.training.local_round import Trainer

ITERATIONS = 200
SMOOTHING = 0.05


def read_classes(update: Tensor, model: Layout, classes: int) -> Tensor | None:
    """A number for each class, which grows with its share of the samples.

    The last layer's bias, or else its weights for that class, rise where the class is met.
    """
    arrays = reversed(model.unflatten(update).values())
    last = next((own for own in arrays if own.dim() and len(own) == classes), None)
    return None if last is None else last.reshape(classes, -1).sum(1).double().cpu()


def rebuild_pictures(
    trainer: Trainer, model: Layout, update: Tensor, labels: Tensor, shape: torch.Size
) -> Tensor | None:
    """From one step's update, by Geiping et al., arXiv 2003.14053. None if no gradient leads there.

    It minimises 1 - cos(∇L(x), -update) + α·TV(x), over the values that were sent.
    """
    network = _make_differentiable(trainer.model)
    trainer.sharing.load(network, model.state)
    trainer = replace(trainer, model=network)
    own = network.state_dict(keep_vars=True)
    weights = [own[name] for name in model.weights]
    generator = torch_generator("inversion", device=trainer.device)
    pictures = 0.4 + 0.2 * torch.rand(shape, generator=generator, device=trainer.device)
    optimizer = torch.optim.Adam([pictures.requires_grad_()], 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ITERATIONS)
    update = update.to(trainer.device)
    for step in range(ITERATIONS):
        with isolate(network, len(pictures), "inversion", step):
            loss = trainer.loss(partial(trainer.logits, pictures, generator, {}), labels)
        try:
            pieces = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
            gradient = torch.cat([piece.flatten() for piece in pieces]) * (update != 0)
            (slope,) = torch.autograd.grad(F.cosine_similarity(gradient, update, 0), pictures)
        except RuntimeError:  # an encoder draws spikes, or a layer has no second derivative
            return None
        variation = sum(pictures.diff(dim=axis).abs().mean() for axis in (-1, -2))
        pictures.grad = (slope + torch.autograd.grad(SMOOTHING * variation, pictures)[0]).sign()  # type: ignore[arg-type]
        optimizer.step()
        schedule.step()
        pictures.detach().clamp_(0, 1)
    return pictures.detach()


def _make_differentiable(network: nn.Module) -> nn.Module:
    """Our kernels have no second derivative."""
    network = deepcopy(network)
    for module in network.modules():
        if isinstance(module, SpikeConv2d):
            vars(module)["forward"] = partial(nn.Conv2d.forward, module)
        elif isinstance(module, NormLIF):
            module.path = "torch"
    return network
