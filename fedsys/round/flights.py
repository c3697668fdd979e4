"""A reply on its way to the server, and how a checkpoint holds one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from torch import Tensor

from fedsys.parts.state import State, add_prefix, select
from fedsys.updates.replies import Rejection, Update
from fedsys.updates.stages import from_bytes, to_bytes

FLIGHT = "flight/"
STATES = ("statistics", "extras", "decoder")


@dataclass(frozen=True)
class Flight:
    arrival: Update | Rejection
    round: int
    """The one in which its job was given."""
    delay: float | None
    """The seconds that the whole job takes, if that is known."""
    left: float
    """The seconds from the start of the present round until the server knows how it ends."""
    fate: Literal["arrives", "late", "dropped"] = "arrives"

    @property
    def client(self) -> int:
        return self.arrival.client

    def deliver(self, round: int) -> Update | None:
        """Its update as that round gets it, if there is one."""
        if self.fate != "arrives" or not isinstance(self.arrival, Update):
            return None
        return replace(self.arrival, staleness=round - self.round, seconds=self.delay or 0.0)

    def fly_on(self, seconds: float) -> Self:
        arrival = self.arrival
        if isinstance(arrival, Update) and arrival.delta._is_view():  # of all its round's rows
            arrival = replace(arrival, delta=arrival.delta.clone())
        return replace(self, arrival=arrival, left=self.left - seconds)


def pack_flights(flights: Mapping[int, Flight]) -> State:
    tensors: State = {}
    for client, flight in flights.items():
        fields, own = dict(vars(flight.arrival)), State()
        for name in STATES:
            own |= add_prefix(f"{name}/", fields.pop(name, {}))
        own |= {name: fields.pop(name) for name in [*fields] if isinstance(fields[name], Tensor)}
        own["about"] = from_bytes(json.dumps(vars(flight) | {"arrival": fields}).encode())
        tensors |= add_prefix(f"{FLIGHT}{client}/", {n: t.clone() for n, t in own.items()})
    return tensors


def take_flights(tensors: State) -> dict[int, Flight]:
    """Those that `pack_flights` has put among these tensors, from which it removes them."""
    by_client: dict[int, State] = {}
    for key in select(FLIGHT, tensors):
        client, _, name = key.partition("/")
        by_client.setdefault(int(client), {})[name] = tensors.pop(FLIGHT + key)
    return {client: _unpack(own) for client, own in by_client.items()}


def _unpack(own: State) -> Flight:
    about = json.loads(to_bytes(FLIGHT, own.pop("about")))
    fields: dict[str, Any] = about.pop("arrival")
    if "delta" not in own:
        return Flight(Rejection(**fields), **about)
    fields |= {name: select(f"{name}/", own) for name in STATES}
    fields |= {name: tensor for name, tensor in own.items() if "/" not in name}
    return Flight(Update(**fields), **about)
