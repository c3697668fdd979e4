"""The one round. Every experiment runs through it, on every engine and on real devices."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from fedsys.errors import Diverged, Rejected, RunError
from fedsys.evaluation.view import Observer, View
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import derive_seed
from fedsys.parts.state import State, add_prefix, is_finite
from fedsys.round.aggregation import take_step
from fedsys.round.arrivals import admit, decode
from fedsys.round.server import Round, Server, ServerState
from fedsys.runs.folder import RunFolder
from fedsys.runs.recorder import Recorder
from fedsys.system.hardware import empty_rows
from fedsys.training.algorithm import Plain, name_owners
from fedsys.training.hooks import Hooks, Job
from fedsys.updates.replies import Reply
from fedsys.updates.uplink import EXTRA

MAX_EMPTY_ROUNDS = 3


class Engine(Protocol):
    """The clients as the loop sees them, whether they are threads, Ray's actors or devices."""

    volumes: dict[int, int]
    """The number of samples of each client that has ever joined."""

    def gather(self) -> list[int]:
        """The clients that can be asked now."""

    def train(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        """Each client's reply, in the order of their numbers."""


def run_rounds(
    server: Server,
    state: ServerState,
    engine: Engine,
    look: Callable[[Context], View | None],
    observers: Sequence[Observer],
    recorder: Recorder,
    checkpoint: Callable[[], None],
) -> None:
    """Go on from `state` to the last round. `look` gives a view of the models that are scored."""
    while state.round < server.rounds:
        try:
            round = play_round(server, state, engine)
        except Rejected:  # by the server's own codec, of the server's own step
            raise _diverged(state.round + 1, "its step") from None
        if not all(map(is_finite, state.model.values())):
            raise _diverged(state.round, "its weights")

        pictures = {}
        if view := look(replace(round.context, layout=Layout(state.model, server.roles))):
            view.metrics, pictures = round.metrics, view.pictures
            for observe in observers:
                observe(view)
        if not math.isfinite(round.metrics.get("loss", 0)):
            raise _diverged(state.round, "its loss")
        recorder.record({"round": state.round} | round.report(), pictures)
        _check_progress(state, round.metrics, server.rounds, recorder.folder)
        checkpoint()


def play_round(server: Server, state: ServerState, engine: Engine) -> Round:
    """From the global model to the next."""
    idle = engine.gather()
    round = open_round(server, state, server.draw(state.round + 1, idle), engine.volumes, idle)
    for client, reply in engine.train(round.sent):
        round.arrivals[client] = decode(round, client, reply)
    close_round(round)
    return round


def open_round(
    server: Server,
    state: ServerState,
    clients: list[int],
    volumes: Mapping[int, int],
    idle: Collection[int] = (),
) -> Round:
    """Give each client its job."""
    number = state.round + 1
    algorithms = name_owners(server.algorithms)
    hooks: dict[str, Hooks] = {o: a for o, a in algorithms.items() if type(a) is not Plain}
    jobs = {client: Job(client, number, state.model, dict(hooks)) for client in clients}
    for client, job in jobs.items():
        job.codec_key = derive_seed(server.seed, number, client, "codec")
    model = Layout(state.model, server.roles)
    deltas = empty_rows(len(jobs), model.flat)
    round = Round(server, state, number, model, volumes, idle, jobs, deltas)
    for method in server.methods:
        method.open(round)
    for owner, algorithm in algorithms.items():
        with round.context.lend(algorithm, owner):
            for client, job in jobs.items():
                _attach(job, algorithm.broadcast(round.federation, client))
    return round


def close_round(round: Round) -> None:
    """Step, if enough of the replies count. Otherwise the model stays."""
    methods = round.server.methods
    for method in methods:
        for client, reply in method.complete(round).items():
            round.arrivals[client] = decode(round, client, reply)
    state = round.state
    if admit(round):
        step = take_step(round)
        for method in methods:
            step = method.revise(round, step)
        state.model = state.model | round.model.unflatten(step.weights) | step.statistics
        state.empty_rounds = 0
    else:
        state.empty_rounds += 1
    state.round = round.number
    for method in methods:
        method.close(round)


def _attach(job: Job, extras: State) -> None:
    for name in extras:
        if EXTRA + name in job.download:
            raise RunError(f"Two algorithms broadcast a tensor named {name!r}. Rename one.")
    if extras:  # otherwise all jobs share the one model
        job.download = job.download | add_prefix(EXTRA, extras)


def _check_progress(
    state: ServerState, metrics: Mapping[str, Any], rounds: int, folder: RunFolder
) -> None:
    if state.empty_rounds < min(MAX_EMPTY_ROUNDS, rounds):
        return
    problem = (
        f"Too few replies could be used in {state.empty_rounds} round(s) in a row, up to round "
        f"{state.round}. The reasons are in {folder.path / 'run.log'}."
    )
    if "missing" in metrics:
        raise RunError(
            f"{problem} {metrics['missing']} device(s) failed, or did not reply in time. If they "
            "or their links are slow, raise deploy.timeout; to go on without them, lower "
            "deploy.min_replies. Then resume the run."
        )
    if metrics["rejected"]:
        raise Diverged(f"{problem} If the clients' models turned NaN, lower train.lr.")
    if metrics["late"]:
        raise RunError(f"{problem} The devices were late: raise delay.d_max.")
    raise RunError(f"{problem} A robust rule needs three devices. Resume when they are online.")


def _diverged(number: int, what: str) -> Diverged:
    return Diverged(
        f"The model turned NaN or infinite in round {number} ({what}). "
        "Lower train.lr; or, under attack, choose a robust aggregator.name."
    )
