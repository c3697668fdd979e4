"""Makes a pass through an ordinary torch model repeatable, whichever threads run beside it.

Our own networks draw from a generator that they are given. Dropout, and most code from elsewhere,
draws from the global ones, which all threads share. Such passes take turns, and each is seeded.
"""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from fedsys.parts.randomness import derive_seed

_turn = RLock()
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


@contextmanager
def _seed_if_needed(network: nn.Module, key: tuple[int | str, ...]) -> Iterator[None]:
    independent = _independent.setdefault(network, set())
    mode = network.training, torch.is_grad_enabled()
    if mode in independent:
        yield
        return
    with seed_globals(*key):
        before = _fingerprint()
        yield
        if _fingerprint() == before and not has_snntorch(network):
            independent.add(mode)


@contextmanager
def seed_globals(*key: int | str) -> Iterator[None]:
    """Take a turn on torch's, NumPy's and Python's global generators, and leave them as found."""
    seed = derive_seed(*key)
    with _turn:
        torch_states = {generator: generator.get_state() for generator in _torch_generators()}
        numpy_state = np.random.get_state()
        python_state = random.getstate()
        for generator in torch_states:
            generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            for generator, state in torch_states.items():
                generator.set_state(state)
            np.random.set_state(numpy_state)
            random.setstate(python_state)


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


def _torch_generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]


def _fingerprint() -> bytes:
    """It changes with any draw from a global generator."""
    states = [generator.get_state().numpy() for generator in _torch_generators()]
    return pickle.dumps((states, np.random.get_state(), random.getstate()))


def has_snntorch(network: nn.Module) -> bool:
    """Its `utils.reset` resets the neurons of every network in the process."""
    kinds = (kind for module in network.modules() for kind in type(module).__mro__)
    return any(kind.__module__.startswith("snntorch.") for kind in kinds)
