"""Gives a user's network the form of ours: (images, generator) in, and logits out.

It does so by hooks, so that the network keeps its class and the names of its weights.
"""

from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Generator, Tensor, nn

from fedsys.errors import InputError
from fedsys.models.base import Task
from fedsys.spiking.neuron import bring_to_rest, keeps_potentials
from fedsys.updates.layout import widened


def adapt(network: nn.Module, task: Task) -> None:
    network.register_forward_pre_hook(partial(_inputs, _takes_generator(network)), with_kwargs=True)
    network.register_forward_hook(_logits)
    if keeps_potentials(network):
        network.register_forward_hook(bring_to_rest)
    if any(map(nn.parameter.is_lazy, network.state_dict(keep_vars=True).values())):
        with torch.no_grad():  # a lazy layer learns its size from its first input
            network.eval()(torch.zeros(2, *task.input_shape))
        network.train()


def _takes_generator(network: nn.Module) -> bool:
    """A second argument is for the generator, unless its default says otherwise, as in steps=25."""
    _, *others = signature(network.forward).parameters.values()
    if not others or others[0].kind in (others[0].KEYWORD_ONLY, others[0].VAR_KEYWORD):
        return False
    return others[0].default is None or others[0].default is others[0].empty


def _inputs(
    takes_generator: bool, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not args:
        return args, kwargs
    images, *others = args
    images = images.to(next(network.parameters()).dtype)
    if not takes_generator:
        images = images.contiguous()  # ours are channels last, which `view` refuses
        others = [other for other in others if not isinstance(other, Generator)]
    elif not others and not kwargs:
        others = [None]
    return (images, *others), kwargs


def _logits(network: nn.Module, args: tuple[Any, ...], output: Any) -> Tensor:
    """Spiking networks often return their spikes at each step, and their potentials after them."""
    logits = output[0] if isinstance(output, tuple | list) else output
    if isinstance(logits, Tensor) and logits.dim() == 3:
        logits = logits.sum(0)
    if (
        not isinstance(logits, Tensor)
        or logits.dim() != 2
        or (args and len(logits) != len(args[0]))
    ):
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"{type(network).__name__}.forward returns {found}. It should return B x classes "
            "logits, or T x B x classes, or a tuple that begins with one of those."
        )
    return widened(logits)
