"""What an algorithm sends beside the weights, such as SCAFFOLD's control variates.

An extra that is as long as the update goes through the codec and ACT's mask, as the update does.
Any other is sent as it is.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fedsys.parts.state import State, prefixed, under
from fedsys.updates import checks
from fedsys.updates.bits import Rejected
from fedsys.updates.coding import PAYLOAD, TRAINED, Coder

EXTRA = "fedsys-extra/"
Shapes = Mapping[str, tuple[int, ...]]


def without_extras(arrays: Mapping[str, Tensor]) -> State:
    return {name: array for name, array in arrays.items() if not name.startswith(EXTRA)}


def pack_extra(
    name: str, values: Tensor, coder: Coder, rng: np.random.Generator, trained: Tensor | None = None
) -> State:
    values = values.detach().to(coder.model.flat.device, torch.float32, copy=True)
    if values.shape != coder.model.flat.shape:
        return {EXTRA + name: values}
    return prefixed(f"{EXTRA}{name}/", coder.encode(f"extra-{name}", values, rng, trained))


def unpack_extras(arrays: Mapping[str, Tensor], shapes: Shapes, coder: Coder) -> State:
    """The extras, if they are just those of `shapes` and are sound. Else it raises Rejected."""
    extras = under(EXTRA, arrays)
    for name, shape in shapes.items():
        if tuple(shape) == (coder.model.size,):
            coded = {key: extras.pop(f"{name}/{key}", None) for key in (PAYLOAD, TRAINED)}
            sent = {key: array for key, array in coded.items() if array is not None}
            if PAYLOAD not in sent:
                raise Rejected(f"its extra {name!r} is missing")
            extras[name] = coder.decode(f"extra-{name}", sent, unsent=0.0).float()
    expected = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    return checks.checked_arrays(extras, expected)
