"""Makes a pass through an ordinary torch model repeatable, whichever threads run beside it.

Our own networks draw from a generator that they are given. Dropout, and most code from elsewhere,
draws from the global ones, which all threads share. Such passes take turns, and each is seeded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from fedsys.parts.randomness import fingerprint_globals, seed_globals

_within: ContextVar[nn.Module | None] = ContextVar("isolated", default=None)
_independent: WeakKeyDictionary[nn.Module, set[tuple[bool, bool]]] = WeakKeyDictionary()
"""For each network, the modes in which it has been seen to need no turn."""


@contextmanager
def isolate(network: nn.Module, images: int, *key: int | str) -> Iterator[None]:
    """Around a pass of so many `images` through the network, and its backward pass."""
    if _within.get() is network:  # a pass within a step, which is isolated as a whole
        yield
        return
    outer = _within.set(network)
    try:
        with LoneImage() if images == 1 else nullcontext(), _seed_if_needed(network, key):
            yield
    finally:
        _within.reset(outer)


def expect_draws(network: nn.Module) -> None:
    """Forget that its passes have drawn nothing, as a plug-in may have changed what they do."""
    _independent.pop(network, None)


def draws_in_training(network: nn.Module) -> bool:
    """From the global generators. Until it has taken a step, it is assumed to."""
    return (True, True) not in _independent.get(network, ())


@contextmanager
def _seed_if_needed(network: nn.Module, key: tuple[int | str, ...]) -> Iterator[None]:
    independent = _independent.setdefault(network, set())
    mode = network.training, torch.is_grad_enabled()
    if mode in independent:
        yield
        return
    with seed_globals(*key):
        before = fingerprint_globals()
        yield
        if fingerprint_globals() == before and not has_snntorch(network):
            independent.add(mode)


class LoneImage(TorchFunctionMode):
    """One value for each channel has no variance, so batch norm uses its running statistics."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm and args[0].numel() == args[0].shape[1]:
            x, mean, variance = args
            if mean is None:
                mean, variance = x.new_zeros(x.numel()), x.new_ones(x.numel())
            return func(x, mean, variance, **kwargs | {"training": False})
        return func(*args, **kwargs or {})


def has_snntorch(network: nn.Module) -> bool:
    """Its `utils.reset` resets the neurons of every network in the process."""
    kinds = (kind for module in network.modules() for kind in type(module).__mro__)
    return any(kind.__module__.startswith("snntorch.") for kind in kinds)
