"""A part, and all that it can reach while it works in a round.

The server has one dict of named tensors and one more for each client, and each client has its own.
A part's lie in them as OWNER/NAME, so a checkpoint saves them without knowing the part.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from fedsys.errors import RunError
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import SECRET, Secret, torch_generator
from fedsys.parts.settings import Settings
from fedsys.parts.state import State, select

P = TypeVar("P", bound="Part")
LENT = {"state", "state_of", "round", "generator", "layout", "client", "log", "secret"}
LENT |= {"clients", "schedule", "defence", "network", "network_with", "validation"}
LENT |= {"trusted_update"}
"""The attributes of a context that a part has as its own."""
NAME = re.compile(r"[A-Za-z][\w/-]{0,63}")
BUILT_IN = frozenset(
    """
    run seed round round_seconds samples train_loss train_seconds measured_seconds device
    bytes_up bytes_down rejected missing late sampled selected attackers selected_attackers
    dropped_out staleness model_share
    modelled_delay modelled_total_delay modelled_device_delay modelled_objective kept ternary
    loss accuracy precision recall specificity f1 confusion validation_accuracy validation_loss
    scored_by client_accuracy worst_client_accuracy attack_success links symbols picture_values
    roc_auc recall_at_1pct_false_alarms alarm_threshold noiseless_alarm_threshold alarm_recall
    alarm_precision false_alarms operations energy_uj full_energy_uj snn_energy_uj cnn_energy_uj
    layer_energy_uj spike_rate r2 root_mean_squared_error mean_absolute_error predictions iou
    pixel_accuracy mean_average_precision average_precision exact_match personal_loss
    personal_samples epsilon
    """.split()  # noqa: SIM905
)
"""Our metrics, up to their first slash. Were a device to log one, it could forge a run's score."""


def find_fault(name: str) -> str | None:
    """Why nothing may be logged under this name, if so."""
    if not NAME.fullmatch(name):
        return f"{name!r:.80} is not a name of up to 64 letters, digits, _, - and /"
    score = re.sub(r"^(client_|worst_|tenth_|personal_)*personal_", "", name.partition("/")[0])
    return f"{name!r} is a built-in metric" if {name.partition("/")[0], score} & BUILT_IN else None


class Logbook:
    """What has been logged in one round."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float | Tensor) -> None:
        self._values[name].append(float(value.detach() if isinstance(value, Tensor) else value))

    def means(self) -> dict[str, float]:
        return {name: sum(values) / len(values) for name, values in self._values.items()}


def nullify_infinite(numbers: dict[str, float]) -> dict[str, float | None]:
    """A value that is not finite is recorded as missing, since JSON has no such number."""
    return {name: value if math.isfinite(value) else None for name, value in numbers.items()}


@dataclass
class Context:
    layout: Layout
    """The model that the round starts from."""
    tensors: State = field(default_factory=dict)
    """All that this side remembers, whichever part it belongs to."""
    round: int = 1
    key: tuple[int | str, ...] = ()
    """Seeds the generator."""
    client: int | None = None
    """The client for which the part works, if it is one."""
    logbook: Logbook = field(default_factory=Logbook)
    device: torch.device | None = None
    """Where the part's tensors are, if not with the model."""
    owner: str = ""
    secret: Secret = SECRET

    # Only the server has these.
    by_client: Mapping[int, State] | None = None
    clients: Sequence[int] = ()
    """The clients whose updates are being weighed, in the order of the rows."""
    schedule: float = 1.0
    """The clients' learning rate in this round, as a share of `train.lr`."""
    statistics: State = field(default_factory=dict)
    """Those of the next model, once the updates are in."""
    defence: Callable[[Tensor], Any] | None = None
    load_network: Callable[[State], nn.Module] | None = None
    held_out: Sized | None = None
    train_trusted: Callable[[int], Tensor] | None = None

    @contextmanager
    def lend(self, part: P, owner: str, **changes: Any) -> Iterator[P]:
        """Have the part work in this context, as `owner`. Afterwards its state is kept."""
        changes.setdefault("key", (*self.key, owner))
        context = replace(self, owner=owner, **changes)
        earlier = getattr(part, "_context", None)
        object.__setattr__(part, "_context", context)
        version = self.layout.flat._version
        try:
            yield part
        finally:
            object.__setattr__(part, "_context", earlier)
        if self.layout.flat._version != version:
            raise RunError(
                f"{type(part).__name__} has changed the global weights. Clone them first."
            )
        for loan in context._loans.values():
            loan.settle(type(part).__name__)

    @property
    def state(self) -> State:
        return self._borrow(None, self.tensors)

    def state_of(self, client: int) -> State:
        if self.by_client is None:
            raise RunError("state_of(client) is for the server. On a client, use self.state.")
        return self._borrow(client, self.by_client[client])

    @cached_property
    def generator(self) -> torch.Generator:
        return torch_generator(*self.key, device=self.device or self.layout.flat.device)

    def log(self, name: str, value: float | Tensor) -> None:
        if fault := find_fault(name):
            raise RunError(f"A part cannot log this, as {fault}. Choose another name.")
        self.logbook.add(name, value)

    @cached_property
    def network(self) -> nn.Module:
        return self.network_with()

    def network_with(self, weights: Tensor | None = None) -> nn.Module:
        if self.load_network is None:
            raise RunError("Only the server of a run has self.network. A client has local.network.")
        other = {} if weights is None else self.layout.unflatten(weights) | self.statistics
        return self.load_network(self.layout.state | other)

    @property
    def validation(self) -> Sized:
        if not self.held_out:
            raise RunError(
                "Only the server has self.validation, and only if it holds some out: set "
                "data.validation, and with real devices also data.path."
            )
        return self.held_out

    def trusted_update(self, samples: int) -> Tensor:
        assert self.validation
        assert self.train_trusted, "a run that has validation samples can train on them"
        return self.train_trusted(samples)

    @cached_property
    def _loans(self) -> dict[int | None, "Loan"]:
        return {}

    def _borrow(self, client: int | None, source: State) -> State:
        if client not in self._loans:
            device = self.device or self.layout.flat.device
            self._loans[client] = Loan(source, f"{self.owner}/", device)
        return self._loans[client].own


class Loan:
    """A part's own tensors, out of all of them. None is copied unless the part has put it there."""

    def __init__(self, source: State, prefix: str, device: torch.device) -> None:
        self.source = source
        self.prefix = prefix
        self.lent = {name: tensor.to(device) for name, tensor in select(prefix, source).items()}
        self.own = dict(self.lent)

    def settle(self, borrower: str) -> None:
        for name in self.lent.keys() - self.own.keys():
            del self.source[self.prefix + name]
        for name, tensor in self.own.items():
            if not isinstance(name, str) or not isinstance(tensor, Tensor):
                raise RunError(
                    f"{borrower} left a value of type {type(tensor).__name__} in "
                    f"self.state[{name!r}], which holds tensors by name. Use torch.tensor(...)."
                )
            # A new one may be a view of the network's weights, or of the round's updates.
            kept = tensor.detach()
            self.source[self.prefix + name] = (
                kept if tensor is self.lent.get(name) else kept.clone()
            )


class Part(Settings):
    """Settings that do a job in a round. While they do, they have their context's attributes."""

    __slots__ = ("_context",)  # not in its dict, so that no copy of the part has it

    if TYPE_CHECKING:
        state: ClassVar[State]
        """Its own tensors. What it leaves here, it finds again in its next round."""
        round: ClassVar[int]
        """The number of the round, from 1."""
        generator: ClassVar[torch.Generator]
        """Seeded for this part and round, and on a client for that client."""
        secret: ClassVar[Secret]
        """Its `uniform(n)` and `normal(n)` give draws that no seed repeats."""
        layout: ClassVar[Layout]
        """The model that the round starts from: its layers' shapes, and its weights."""
        schedule: ClassVar[float]
        """On the server: the clients' learning rate in this round, as a share of `train.lr`."""
        client: ClassVar[int]
        """On a client, and at both ends of a codec: the client's number, as the server has it."""
        clients: ClassVar[Sequence[int]]
        """In a rule: the clients whose updates it is given, in the order of the rows."""
        network: ClassVar[nn.Module]
        """On the server: a spare network that holds the global model, in evaluation mode."""
        validation: ClassVar[Any]
        """On the server: the samples of `data.validation`, as `fedsys.data.Images`."""

        def state_of(self, client: int) -> State:
            """On the server: its tensors for one client, which are read only when asked for."""

        def network_with(self, weights: Tensor) -> nn.Module:
            """On the server: that network with these flat weights, and the next statistics."""

        def trusted_update(self, samples: int) -> Tensor:
            """On the server: the flat update of a client with so many validation samples."""

        def log(self, name: str, value: float | Tensor) -> None:
            """Add a metric to the round. Its value is the mean of all that are logged."""

    else:

        def __setattr__(self, name: str, value: Any) -> None:
            if getattr(self, "_context", None) and not name.startswith("_"):
                raise RunError(f"{type(self).__name__} cannot assign to {name}. Use self.state.")
            super().__setattr__(name, value)

        def __getattr__(self, name: str) -> Any:
            # Python asks only for what it has not found, so a part's own fields come first.
            context = getattr(self, "_context", None) if name in LENT else None
            return getattr(context, name) if context else super().__getattr__(name)
