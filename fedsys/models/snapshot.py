"""All that a network is beside its state dict's values, so that it can be put back.

Building a network anew for each client would take longer than many a round, and a deep copy
breaks one whose hooks are closures. This notes what each object that the network reaches holds.
"""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import is_
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsys.parts.state import same_bytes


class Snapshot:
    """Its layers, their attributes, modes and hooks, and the tensors outside its state dict."""

    def __init__(self, network: nn.Module) -> None:
        self._loaded = set(network.state_dict(keep_vars=True).values())
        self._seen: dict[int, object] = {}
        self._steps: list[Callable[[], object]] = []
        self._note(network)

    def restore(self) -> None:
        for step in self._steps:
            step()

    def _note(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        inside: Any = ()
        if isinstance(value, Tensor):
            self._note_tensor(value)
        elif isinstance(value, dict):
            inside = list(value.values())
            self._steps.append(partial(_restore_dict, value, list(value), inside))
        elif isinstance(value, list | set | deque):
            inside = list(value)
            self._steps.append(partial(_restore_items, value, inside))
        elif isinstance(value, tuple):
            inside = value
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            self._steps.append(partial(_restore_array, value, value.copy()))
        elif isinstance(value, torch.Generator) and value is not torch.default_generator:
            self._steps.append(partial(value.set_state, value.get_state()))
        elif _is_part_of_a_network(value):
            inside = [vars(value)]
            self._steps.append(partial(_restore_class, value, type(value)))
        for item in inside:
            self._note(item)

    def _note_tensor(self, tensor: Tensor) -> None:
        if tensor.is_leaf and tensor.layout == torch.strided:
            values = None if tensor in self._loaded else tensor.detach().clone()
            hooks = dict(tensor._backward_hooks or {})
            held = tensor.data, tensor.requires_grad, hooks, values
            self._steps.append(partial(_restore_tensor, tensor, *held))


def _is_part_of_a_network(value: object) -> bool:
    """The standard library's objects, such as classes and loggers, lead to the whole process."""
    standard = str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return False
    return not standard or isinstance(value, SimpleNamespace | Namespace)


# Each writes only to what has changed, as the networks of other threads may share an object.


def _restore_dict(now: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    if list(now) != keys or not all(map(is_, now.values(), values)):
        now.clear()
        now.update(dict(zip(keys, values, strict=True)))


def _restore_items(now: list[Any] | set[Any] | deque[Any], items: list[Any]) -> None:
    if len(now) != len(items) or not all(map(is_, now, items)):
        now.clear()
        (now.update if isinstance(now, set) else now.extend)(items)


def _restore_class(now: object, kind: type) -> None:
    if type(now) is not kind:  # torch's parametrisations give a layer another
        now.__class__ = kind


def _restore_array(now: np.ndarray, values: np.ndarray) -> None:
    if now.tobytes() != values.tobytes():
        now[...] = values


def _restore_tensor(
    now: Tensor, data: Tensor, requires_grad: bool, hooks: dict[int, Any], values: Tensor | None
) -> None:
    if now.dtype != data.dtype or now.shape != data.shape:
        now.grad, now.data = None, data
    if now.requires_grad != requires_grad:
        now.requires_grad_(requires_grad)
    if now._backward_hooks:
        _restore_dict(now._backward_hooks, list(hooks), list(hooks.values()))
    if after := getattr(now, "_post_accumulate_grad_hooks", None):
        after.clear()
    if values is not None and not same_bytes(now, values):
        now.data = values.clone()
