"""Gives a user's network the form of ours: (images, generator) in, and logits out.

It does so by hooks, so that the network keeps its class and the names of its weights. A network
that has that form already is left as it is.
"""

from functools import partial
from inspect import signature
from typing import Any, cast

import torch
from torch import Generator, Tensor, nn

from fedsys.errors import InputError
from fedsys.models.base import Task
from fedsys.spiking.neuron import bring_to_rest, keeps_potentials
from fedsys.updates.layout import widened


def adapt(network: nn.Module, task: Task) -> None:
    if keeps_potentials(network):
        network.register_forward_hook(bring_to_rest)
    blank = torch.zeros(2, *task.input_shape)
    takes_generator = _takes_generator(network)
    if takes_generator and _answers_as_ours(network, blank):
        return
    if isinstance(network, torch.jit.ScriptModule):
        raise InputError(
            "A scripted network needs forward(images, generator=None), from float32 images to "
            "B x classes logits. Or return the module without scripting it."
        )
    network.register_forward_pre_hook(partial(_inputs, takes_generator), with_kwargs=True)
    network.register_forward_hook(_logits)
    _trial(network, blank)  # from which a lazy layer learns its size


def _takes_generator(network: nn.Module) -> bool:
    """A second argument is for the generator, unless its default says otherwise, as in steps=25."""
    if isinstance(network, torch.jit.ScriptModule):
        return len(cast(Any, network.forward).schema.arguments) > 2  # with self
    _, *others = signature(network.forward).parameters.values()
    if not others or others[0].kind in (others[0].KEYWORD_ONLY, others[0].VAR_KEYWORD):
        return False
    return others[0].default is None or others[0].default is others[0].empty


def _answers_as_ours(network: nn.Module, images: Tensor) -> bool:
    try:
        output = _trial(network, images)
    except (RuntimeError, TypeError):  # as for the images' type, or the lack of a generator
        return False
    return _are_logits(output, len(images)) and output.dtype == widened(output).dtype


@torch.no_grad()
def _trial(network: nn.Module, images: Tensor) -> Any:
    """A pass that leaves the network's buffers and mode as they were."""
    sized = [buffer for buffer in network.buffers() if not nn.parameter.is_lazy(buffer)]
    before = [buffer.clone() for buffer in sized]
    training = network.training
    try:
        return network.eval()(images)
    finally:
        network.train(training)
        for buffer, value in zip(sized, before, strict=True):
            buffer.copy_(value)


def _inputs(
    takes_generator: bool, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not args:
        return args, kwargs
    images, *others = args
    images = images.to(_input_type(network))
    if not takes_generator:
        images = images.contiguous()  # ours are channels last, which `view` refuses
        others = [other for other in others if not isinstance(other, Generator)]
    elif not others and not kwargs:
        others = [None]
    return (images, *others), kwargs


def _input_type(network: nn.Module) -> torch.dtype:
    """That of the first matrix or kernel. A scale or a bias before it may be of another."""
    weights = list(network.parameters())
    return next((w for w in weights if nn.parameter.is_lazy(w) or w.dim() > 1), weights[0]).dtype


def _logits(network: nn.Module, args: tuple[Any, ...], output: Any) -> Tensor:
    """Spiking networks often return their spikes at each step, and their potentials after them."""
    logits = output[0] if isinstance(output, tuple | list) else output
    if isinstance(logits, Tensor) and logits.dim() == 3:
        logits = logits.sum(0)
    if not _are_logits(logits, len(args[0]) if args else None):
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"{type(network).__name__}.forward returns {found}. It should return B x classes "
            "logits, or T x B x classes, or a tuple that begins with one of those."
        )
    return widened(logits)


def _are_logits(output: Any, images: int | None) -> bool:
    return isinstance(output, Tensor) and output.dim() == 2 and images in (None, len(output))
