"""The one round. Every experiment runs through it, on every engine and on real devices."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

from torch import Tensor

from fedsys.errors import RunError
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import derive_seed
from fedsys.parts.state import State, add_prefix
from fedsys.round.aggregation import take_step
from fedsys.round.arrivals import admit, decode, receive
from fedsys.round.clock import find_idle, run_clock, wait
from fedsys.round.flights import Flight
from fedsys.round.server import Round, Server, ServerState
from fedsys.system.hardware import empty_rows
from fedsys.training.algorithm import Plain, name_owners
from fedsys.training.hooks import Hooks, Job
from fedsys.updates.replies import Reply
from fedsys.updates.uplink import EXTRA


class Engine(Protocol):
    """The clients as the loop sees them, whether they are threads, Ray's actors or devices."""

    simulates: bool
    volumes: dict[int, int]
    """The number of samples of each client that has ever joined."""

    def gather(self) -> Sequence[int]:
        """The clients that can be asked now."""

    def train(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        """Each client's reply, in the order of their numbers."""

    def race(self, jobs: list[Job]) -> Iterator[tuple[int, Reply] | None]:
        """Real devices' replies as they come, to these jobs and to earlier ones. While there are
        none, it gives None now and then.
        """


def play_round(server: Server, state: ServerState, engine: Engine) -> Round:
    """From the global model to the next."""
    round = begin_round(server, state, engine.volumes)
    give_jobs(round, _choose_clients(round, engine.gather()))
    if server.timing.waits_for_all or engine.simulates:
        for client, reply in engine.train(round.sent):
            receive(round, client, reply)
        close_round(round)
    else:
        wait(round, _race(round, engine))
        _step(round)
    return round


def begin_round(server: Server, state: ServerState, volumes: Mapping[int, int]) -> Round:
    round = Round(server, state, state.round + 1, Layout(state.model, server.roles), volumes)
    round.train_trusted = server.train_trusted and cache(partial(server.train_trusted, state))
    return round


def _choose_clients(round: Round, present: Sequence[int]) -> list[int]:
    """Fill the places that are free."""
    server, state = round.server, round.state
    round.cohort = server.turnout.count_cohort(len(present))
    round.idle = find_idle(server, state, present)
    busy = len(state.flights) + len(state.underway) * server.timing.keeps_late
    with round.context.lend(server.timing, "timing") as timing:
        free = max(0, timing.count_places(round.cohort) - busy)
    with round.context.lend(server.selection, "selection") as selection:
        clients = server.draw(round.number, round.idle, free)
    idle = round.idle if isinstance(round.idle, range) else set(round.idle)
    if len({client for client in clients if client in idle}) < len(clients):
        raise RunError(f"{selection.name} has chosen a client twice, or one that is not idle.")
    return clients


def _race(round: Round, engine: Engine) -> Iterator[Flight | float]:
    """On the devices' own clocks. A reply is read in the round that has given its job."""
    underway = round.state.underway
    underway |= dict.fromkeys(round.jobs, round)
    for answer in engine.race(round.sent):
        now = time.monotonic()
        if answer is None:
            yield now - round.began
            continue
        given = underway.pop(answer[0])
        flight = Flight(decode(given, *answer), given.number, now - given.began, now - round.began)
        counts = given is round or round.server.timing.keeps_late
        is_timely = now - given.began <= round.server.turnout.deadline
        yield flight if counts and is_timely else replace(flight, fate="late")


def give_jobs(round: Round, clients: list[int]) -> Round:
    server, number = round.server, round.number
    algorithms = name_owners(server.algorithms)
    hooks: dict[str, Hooks] = {o: a for o, a in algorithms.items() if type(a) is not Plain}
    jobs = round.jobs = {c: Job(c, number, round.state.model, dict(hooks)) for c in clients}
    for client, job in jobs.items():
        job.codec_key = derive_seed(server.seed, number, client, "codec")
    round.deltas = empty_rows(len(jobs) * server.keeps_rows, round.model.flat)
    for method in server.methods:
        method.open(round)
    for owner, algorithm in algorithms.items():
        with round.context.lend(algorithm, owner):
            for client, job in jobs.items():
                _attach(job, algorithm.broadcast(round.federation, client))
    return round


def close_round(round: Round) -> None:
    """Once the clients have answered."""
    for method in round.server.methods:
        for client, reply in method.complete(round).items():
            receive(round, client, reply)
    run_clock(round)
    _step(round)


def _step(round: Round) -> None:
    """If too few of the replies count, the model stays."""
    methods, state = round.server.methods, round.state
    if admit(round):
        step = take_step(round)
        for method in methods:
            step = method.revise(round, step)
        state.model = state.model | round.model.unflatten(step.weights) | step.statistics
        state.empty_rounds = 0
    elif "dropped_out" not in round.metrics:  # which is bad luck, and no fault to stop for
        state.empty_rounds += 1
    with round.context.lend(round.server.selection, "selection") as selection:
        selection.observe(round.updates)
    state.round = round.number
    for method in methods:
        method.close(round)


def _attach(job: Job, extras: State) -> None:
    for name, tensor in extras.items():
        if not isinstance(tensor, Tensor):
            raise RunError(f"broadcast gives {name!r} as no tensor. Use torch.tensor(...).")
        if EXTRA + name in job.download:
            raise RunError(f"Two algorithms broadcast a tensor named {name!r}. Rename one.")
    if extras:  # otherwise all jobs share the one model
        job.download = job.download | add_prefix(EXTRA, extras)
