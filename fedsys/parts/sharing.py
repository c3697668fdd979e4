"""Which of a network's tensors travel, and the values of those that stay where they are."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from torch import Tensor, nn

from fedsys.errors import RunError
from fedsys.parts.layout import Roles
from fedsys.parts.state import State, checksum, same_bytes


@dataclass(frozen=True)
class Sharing:
    """A round sees only the shared weights and the statistics. With no `roles`, that is all."""

    roles: Roles = field(default_factory=dict)
    """In the order of the state dict."""
    frozen: State = field(default_factory=dict)

    @classmethod
    def of(cls, roles: Roles, state: Mapping[str, Tensor]) -> Self:
        return cls(roles, {n: state[n].clone() for n, role in roles.items() if role == "frozen"})

    @cached_property
    def checksum(self) -> int:
        return checksum(self.frozen)

    def travelling(self, state: Mapping[str, Tensor]) -> State:
        return {n: t for n, t in state.items() if self.roles.get(n) not in ("frozen", "tied")}

    def whole(self, network: nn.Module, travelling: State) -> State:
        """The state dict of that network, with the frozen tensors and the second names."""
        state = travelling | self.frozen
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
        present = self.frozen.keys() & own.keys()
        return {name for name in present if not same_bytes(own[name], self.frozen[name])}
