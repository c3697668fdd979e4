"""The round loop. Every experiment runs through it, on every engine and on real devices."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

from attacks import Backdoor, CollusiveAttack
from fedsys.evaluation.evaluator import Evaluator
from fedsys.round.clock import objective
from fedsys.round.closing import close_round
from fedsys.round.costs import paces_of
from fedsys.round.decoding import decode
from fedsys.round.failures import check_loss, check_progress, check_weights, naming_divergence
from fedsys.round.forging import forge
from fedsys.round.opening import open_round
from fedsys.round.server import Server
from fedsys.round.types import Round, ServerState
from fedsys.runs.recorder import Recorder
from fedsys.updates import Reply, Update


class Clients(Protocol):
    """The clients as the loop sees them, whether they are threads, Ray's actors or devices."""

    volumes: dict[int, int]
    """The number of images of each client that has ever joined."""

    def gather(self) -> list[int]:
        """The clients that can be asked now."""

    def train(self, round: Round) -> Iterator[tuple[int, Reply]]:
        """A reply for each of the round's trainees, in their order."""


def run_rounds(
    state: ServerState,
    rounds: int,
    clients: Clients,
    server_for: Callable[[Mapping[int, int], Mapping[int, float]], Server],
    evaluator: Evaluator,
    recorder: Recorder,
    checkpoint: Callable[[ServerState], None],
) -> ServerState:
    """Go on from `state` until so many `rounds` are done."""
    while state.round < rounds:
        available = clients.gather()
        # ACT's budgets follow from who has joined, and how fast they have been.
        server = server_for(clients.volumes, paces_of(available, state.tensors))
        sampled = server.sample(state.round + 1, available)
        with naming_divergence(state.round + 1):
            state, metrics = play_round(server, state, clients, sampled)
        check_weights(state)

        pictures = {}
        if state.round % evaluator.settings.every == 0 or state.round == rounds:
            metrics, tensors = evaluator(state.round, state.model, metrics, state.tensors)
            state = replace(state, tensors=tensors)
            pictures = evaluator.heatmaps(metrics)
            if isinstance(server.attack, Backdoor):
                metrics |= evaluator.attack_success(server.attack.stamp, server.attack.target)
                pictures |= evaluator.triggered(server.attack.stamp)
        if state.round == rounds:
            metrics |= evaluator.links()
        check_loss(state, metrics)
        recorder.record({"round": state.round} | metrics | objective(metrics), pictures)
        check_progress(state, metrics, rounds, recorder.folder)
        checkpoint(state)
    return state


def play_round(
    server: Server, state: ServerState, clients: Clients, sampled: list[int]
) -> tuple[ServerState, dict[str, Any]]:
    """One round, from the global model to the next."""
    round = open_round(server, state, sampled)
    arrivals = [decode(round, client, reply) for client, reply in clients.train(round)]
    if round.colluders and isinstance(server.attack, CollusiveAttack):
        benign = [arrival for arrival in arrivals if isinstance(arrival, Update)]
        forged, round = forge(server.attack, server.aggregator, round, benign)
        arrivals += [decode(round, client, reply) for client, reply in forged.items()]
    return close_round(server, state, round, arrivals)
