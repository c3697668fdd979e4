"""The one round. Every experiment runs through it, on every engine and on real devices."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

from torch import Tensor

from fedsys.errors import RunError
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import derive_seed
from fedsys.parts.state import State, add_prefix
from fedsys.round.aggregation import take_step
from fedsys.round.arrivals import admit, receive
from fedsys.round.server import Round, Server, ServerState
from fedsys.system.hardware import empty_rows
from fedsys.training.algorithm import Plain, name_owners
from fedsys.training.hooks import Hooks, Job
from fedsys.updates.replies import Reply
from fedsys.updates.uplink import EXTRA


class Engine(Protocol):
    """The clients as the loop sees them, whether they are threads, Ray's actors or devices."""

    volumes: dict[int, int]
    """The number of samples of each client that has ever joined."""

    def gather(self) -> Sequence[int]:
        """The clients that can be asked now."""

    def train(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        """Each client's reply, in the order of their numbers."""


def play_round(server: Server, state: ServerState, engine: Engine) -> Round:
    """From the global model to the next."""
    idle = engine.gather()
    round = open_round(server, state, server.draw(state.round + 1, idle), engine.volumes, idle)
    for client, reply in engine.train(round.sent):
        receive(round, client, reply)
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
    deltas = empty_rows(len(jobs) * server.keeps_rows, model.flat)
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
            receive(round, client, reply)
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
    for name, tensor in extras.items():
        if not isinstance(tensor, Tensor):
            raise RunError(f"broadcast gives {name!r} as no tensor. Use torch.tensor(...).")
        if EXTRA + name in job.download:
            raise RunError(f"Two algorithms broadcast a tensor named {name!r}. Rename one.")
    if extras:  # otherwise all jobs share the one model
        job.download = job.download | add_prefix(EXTRA, extras)
