"""The leaky integrate-and-fire neuron, as plain SpikingJelly computes it."""

from collections.abc import Callable
from inspect import ismethod
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Neuron(NamedTuple):
    """u_t = λ·v_(t-1) + x_t;  s_t = [u_t ≥ θ];  v_t = u_t - θ·s_t        (Eqs. 5-6)

    ∂s/∂u = α·max(0, 1 - |u - θ|/θ), and no gradient passes through the reset.   (Eq. 9)

    For example:

        >>> from fedsys.spiking import NormLIF
        >>> block = NormLIF(channels=16, steps=4, neuron=Neuron(leak=0.5, threshold=0.75))
    """

    leak: float = 0.9
    threshold: float = 1.0
    alpha: float = 0.3


def fire(currents: Tensor, neuron: Neuron, hard_reset: bool = False) -> Tensor:
    """The spikes for currents of shape T x ..., from neurons at rest."""
    from spikingjelly.activation_based import surrogate  # slow to import, and often not needed
    from spikingjelly.activation_based.neuron import LIFNode

    leak, threshold, alpha = map(float, neuron)
    # A new node for each call: no membrane potential can outlive it.
    spikes: Tensor = LIFNode(
        tau=1 / (1 - leak),
        decay_input=False,
        v_threshold=threshold,
        v_reset=0.0 if hard_reset else None,
        surrogate_function=surrogate.PiecewiseQuadratic(alpha=1 / threshold),
        detach_reset=True,
        step_mode="m",
    )(currents)
    # That surrogate peaks at 1/θ, and Eq. 9 at α: scale the gradient and keep the value.
    return spikes.detach() + alpha * threshold * (spikes - spikes.detach())


def fire_in_torch(currents: Tensor, neuron: Neuron, hard_reset: bool = False) -> Tensor:
    """The same as `fire`, with nothing to compile, so that it runs on any device."""
    leak, threshold, alpha = neuron
    v = torch.zeros_like(currents[0])
    spikes = []
    for current in currents:
        u = leak * v + current
        fired = (u >= threshold).to(u)
        slope = alpha * (1 - (u.detach() - threshold).abs() / threshold).relu()
        spikes.append(fired + slope * (u - u.detach()))
        v = u - (u if hard_reset else threshold) * fired
    return torch.stack(spikes)


def keeps_potentials(model: nn.Module) -> bool:
    """Whether it has neurons that remember the last call, as SpikingJelly's and snnTorch's do."""
    return any(map(_find_reset, model.modules()))


def bring_to_rest(model: nn.Module, *_: object) -> None:
    """Make those neurons forget. It can be a forward hook."""
    for module in model.modules():
        if reset := _find_reset(module):
            reset()


def _find_reset(module: nn.Module) -> Callable[[], object] | None:
    # In snnTorch the method is reset_mem, and `reset` is a tensor.
    methods = (getattr(module, name, None) for name in ("reset_mem", "reset"))
    return next(filter(ismethod, methods), None)
