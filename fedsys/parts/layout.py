"""A model's tensors: which travel, and those as one flat vector of weights with statistics."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor, nn

from fedsys.errors import RunError
from fedsys.parts.state import State, checksum, digest, same_bytes

Role = Literal["shared", "statistic", "frozen", "tied", "personal"]
"""A weight that is trained; a buffer that training changes; a constant; a second name; or a weight
or a buffer of which each client has its own."""
PERSONAL = "personal/"
"""What the tensors of a client's own model begin with, among all that it remembers."""
Roles = dict[str, Role]


class Layout:
    """A model as both sides know it: its tensors as `state`, and its weights as `flat`.

    Without `roles`, statistics are known by torch's names for them, and the rest is shared.

    For example:

        >>> layout = Layout(torch.nn.Linear(3, 2).state_dict())
        >>> layout.sizes, layout.unflatten(torch.arange(8.0))["bias"]
        ([6, 2], tensor([6., 7.]))
    """

    def __init__(self, state: State, roles: Roles | None = None) -> None:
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
        self.state = state
        self.flat = self.flatten(state)

    def flatten(self, state: Mapping[str, Tensor]) -> Tensor:
        """The weights as one vector, in float32 at least: sums need more digits than bf16 has."""
        pieces = [state[name].detach().flatten() for name in self.weights]
        return widen(torch.cat(pieces or [torch.zeros(0)]))  # clients may train alone

    def unflatten(self, flat: Tensor) -> State:
        pieces = zip(self.weights, flat.split(self.sizes), self.shapes, self._types, strict=True)
        return {name: piece.view(shape).to(dtype) for name, piece, shape, dtype in pieces}

    def statistics_of(self, state: Mapping[str, Tensor]) -> State:
        return {name: state[name] for name in self.statistics}

    def restricted(self, trained: Tensor) -> "Layout":
        """The weights inside a flat mask, as a smaller model that a codec can work on."""
        pieces = zip(
            self.weights, self.flat.split(self.sizes), trained.split(self.sizes), strict=True
        )
        part = Layout({name: values[mask] for name, values, mask in pieces})
        part.inner_layers = self.inner_layers
        return part


def _role_by_name(name: str, array: Tensor) -> Role:
    counted = name.endswith(("running_mean", "running_var")) or not array.is_floating_point()
    return "statistic" if counted else "shared"


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@dataclass(frozen=True)
class Sharing:
    """A round sees only the shared weights and the statistics. With no `roles`, that is all."""

    roles: Roles = field(default_factory=dict)
    """In the order of the state dict."""
    frozen: State = field(default_factory=dict)
    """With the values from which the personal tensors start."""

    @classmethod
    def of(cls, roles: Roles, state: Mapping[str, Tensor]) -> Self:
        return cls(
            roles, {n: state[n].clone() for n in roles if roles[n] in ("frozen", "personal")}
        )

    @cached_property
    def checksum(self) -> int:
        return checksum(self.frozen)

    @cached_property
    def digest(self) -> str:
        return digest(self.frozen)

    @cached_property
    def personal(self) -> list[str]:
        return [name for name, role in self.roles.items() if role == "personal"]

    def restricted(self, names: Collection[str]) -> "Sharing":
        """That of a part of the network."""
        roles = {name: role for name, role in self.roles.items() if name in names}
        return Sharing(roles, {name: t for name, t in self.frozen.items() if name in names})

    def travelling(self, state: Mapping[str, Tensor]) -> State:
        resting = "frozen", "tied", "personal"
        return {n: t for n, t in state.items() if self.roles.get(n) not in resting}

    def whole(self, network: nn.Module, travelling: State) -> State:
        """The state dict of that network, with the frozen tensors and the second names."""
        state = self.frozen | travelling
        if "tied" in self.roles.values():
            first_names: dict[Tensor, str] = {}
            for name, tensor in network.state_dict(keep_vars=True).items():
                first = first_names.setdefault(tensor, name)
                if self.roles[name] == "tied":
                    state[name] = state[first]
        return state

    def load(self, network: nn.Module, travelling: State) -> None:
        # In evaluation mode a layer may hold its weights merged, as low-rank adapters do.
        network.train().load_state_dict(self.whole(network, travelling))

    @contextmanager
    def holding_still(self, network: nn.Module) -> Iterator[None]:
        """Around a client's steps. What they did to a frozen tensor would be lost."""
        before = self._moved(network)  # by a plug-in, for this client alone
        yield
        if moved := self._moved(network) - before:
            raise RunError(
                f"Training has changed {min(moved)}, which the trial steps left alone, so that it "
                f"does not travel. Give your Model the line changing = ({min(moved)!r},), and "
                "start anew."
            )

    def _moved(self, network: nn.Module) -> set[str]:
        own = network.state_dict() if self.frozen else {}
        present = self.frozen.keys() & own.keys() - set(self.personal)
        return {name for name in present if not same_bytes(own[name], self.frozen[name])}
