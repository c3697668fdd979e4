"""When each job ends, and so which of them a round has.

A simulated client answers at once, as only its real bytes tell how long it takes. Its reply is
then in flight until the clock gets there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from fedsys.parts.randomness import numpy_generator
from fedsys.round.flights import Flight
from fedsys.round.server import Round, Server, ServerState
from fedsys.updates.replies import Rejection, Update, count_bytes

CLOCK = "total_delay"


def read_clock(state: ServerState) -> float:
    return float(state.tensors.get(CLOCK, 0.0))


def advance_clock(state: ServerState, seconds: float) -> None:
    state.tensors[CLOCK] = torch.tensor(read_clock(state) + seconds, dtype=torch.float64)


def find_idle(server: Server, state: ServerState, present: Sequence[int]) -> Sequence[int]:
    """The clients that have no job and are online. If nobody can work, it waits until one can."""
    if busy := state.flights.keys() | state.underway.keys():
        present = [client for client in present if client not in busy]
    if not server.has_outages:
        return present
    now = read_clock(state)
    waits = {client: server.devices[client].wait_until_online(now) for client in present}
    pause = 0.0 if busy else min(waits.values())
    advance_clock(state, pause)
    return [client for client, wait in waits.items() if wait <= pause]


def count_passes(arrival: Update | Rejection) -> float:
    """Its work, in forward passes of a sample. The two kinds of gradient cost one each."""
    return arrival.metrics.get("passes", 3 * arrival.metrics.get("samples", 0))


def model_flight(round: Round, arrival: Update | Rejection) -> Flight:
    """From the real bytes and the claimed work. A client that failed has no delay to model."""
    server, client = round.server, arrival.client
    if not server.devices or not (arrival.bytes or isinstance(arrival, Update)):
        return Flight(arrival, round.number, None, 0.0)
    device, deadline = server.devices[client], server.turnout.deadline
    bytes_down = count_bytes(round.jobs[client].download)
    delay = device.delay(bytes_down, arrival.bytes, count_passes(arrival))
    flight = Flight(arrival, round.number, delay, delay)
    key = server.seed, round.number, client, "dropout"
    if device.dropout and numpy_generator(*key).random() < device.dropout:
        flight = replace(flight, fate="dropped")
    if (online := device.wait_until_offline(read_clock(round.state))) < delay:
        flight = replace(flight, left=online, fate="dropped")
    return replace(flight, left=deadline, fate="late") if flight.left > deadline else flight


def run_clock(round: Round) -> None:
    """Wait on the modelled clock. What has not ended by then flies on, or is dropped as late."""
    state = round.state
    flights = state.flights | {c: model_flight(round, a) for c, a in round.arrivals.items()}
    queue = sorted(flights.values(), key=lambda flight: (flight.left, flight.client))
    wait(round, (event for flight in queue for event in (flight.left, flight)))
    rest, state.flights = queue[len(round.ended) :], {}
    if round.server.timing.keeps_late:
        arrived = [flight for flight in round.ended if flight.deliver(round.number)]
        if len(arrived) < round.server.turnout.min_replies:  # they wait for the lost ones' places
            rest += [replace(flight, left=round.waited) for flight in arrived]
            round.ended = [flight for flight in round.ended if not flight.deliver(round.number)]
        state.flights = {flight.client: flight.fly_on(round.waited) for flight in rest}
    else:
        round.ended += [replace(flight, fate="late") for flight in rest]


def wait(round: Round, events: Iterable[Flight | float]) -> None:
    """Take flights as they end, until the timing is ready. A number says only what time it is."""
    buffer: list[Update] = []
    with round.context.lend(round.server.timing, "timing") as timing:
        limit = timing.limit_wait()
        for event in events:
            has_news = False
            if isinstance(event, Flight):
                round.ended.append(event)
                round.waited = event.left
                if update := event.deliver(round.number):
                    buffer.append(update)
                    has_news = not timing.waits_for_all
            if len(buffer) < round.server.turnout.min_replies:
                continue
            if isinstance(event, float) and event > limit:
                round.waited, round.is_ready = max(round.waited, limit), True
            if round.is_ready or (has_news and timing.is_ready(buffer, round.cohort)):
                round.is_ready = True
                return
