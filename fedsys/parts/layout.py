"""A model's arrays, seen as one flat vector of weights with statistics beside it."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor

from fedsys.parts.state import State

Role = Literal["shared", "statistic", "frozen", "tied"]
"""A weight that is trained; a buffer that training changes; a constant; or a second name."""
Roles = dict[str, Role]


class Layout:
    """Without `roles`, statistics are known by torch's names for them, and the rest is shared."""

    def __init__(self, state: Mapping[str, Tensor], roles: Roles | None = None) -> None:
        self.roles = roles or {name: _role_by_name(name, array) for name, array in state.items()}
        self.statistics = [name for name in state if self.roles[name] == "statistic"]
        self.weights = [name for name in state if self.roles[name] == "shared"]
        self.sizes = [state[name].numel() for name in self.weights]
        self.size = sum(self.sizes)
        # Synapses, as opposed to biases and the scales of normalisation, which have statistics.
        layers = [
            name
            for name in self.weights
            if state[name].dim() > 1
            and name.replace("weight", "running_var") not in self.statistics
        ]
        self.inner_layers = layers[1:-1]
        self.shapes = [state[name].shape for name in self.weights]
        self._types = [state[name].dtype for name in self.weights]

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        """The weights as one vector, in float32 at least: sums need more digits than bf16 has."""
        return widened(torch.cat([state[name].detach().flatten() for name in self.weights]))

    def unflatten(self, flat: Tensor) -> State:
        pieces = zip(self.weights, flat.split(self.sizes), self.shapes, self._types, strict=True)
        return {name: piece.view(shape).to(dtype) for name, piece, shape, dtype in pieces}


class GlobalModel(Layout):
    """The model that a round starts from, which both sides know."""

    def __init__(self, state: State, roles: Roles | None = None) -> None:
        super().__init__(state, roles)
        self.state = state
        self.flat = self.flatten(state)

    def statistics_of(self, state: Mapping[str, Tensor]) -> State:
        return {name: state[name] for name in self.statistics}

    def restricted(self, trained: Tensor) -> "GlobalModel":
        """The weights inside a flat mask, as a smaller model that a codec can work on."""
        pieces = zip(
            self.weights, self.flat.split(self.sizes), trained.split(self.sizes), strict=True
        )
        part = GlobalModel({name: values[mask] for name, values, mask in pieces})
        part.inner_layers = self.inner_layers
        return part


def _role_by_name(name: str, array: Tensor) -> Role:
    counted = name.endswith(("running_mean", "running_var")) or not array.is_floating_point()
    return "statistic" if counted else "shared"


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
