"""Closes a round: which updates count, and the model and the metrics that follow from them."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from fedsys.round.aggregating import aggregate
from fedsys.round.costs import (
    Arrivals,
    delay_metrics,
    delays_of,
    measured_metrics,
    traffic_metrics,
)
from fedsys.round.opening import attacking
from fedsys.round.server import Server
from fedsys.round.types import Round, ServerState
from fedsys.updates import Rejection, Update

log = logging.getLogger("fedsys")


def close_round(
    server: Server, state: ServerState, round: Round, arrivals: Arrivals
) -> tuple[ServerState, dict[str, Any]]:
    """The next state and the round's metrics. With too few usable updates, the model stays."""
    arrivals = sorted(arrivals, key=lambda arrival: arrival.client)
    delays = delays_of(server, round, arrivals)
    late = [client for client, delay in delays.items() if delay > server.d_max]
    if late:
        log.warning("round %d: clients %s are over delay.d_max, and sit out", round.number, late)
    in_time = [arrival for arrival in arrivals if arrival.client not in late]
    updates, metrics = accept(round, in_time)

    tensors = dict(round.tensors)
    needed = server.replies_needed(len(round.orders))
    if len(updates) < needed:
        log.warning(
            "round %d: the model stays, as it has %d usable replies and needs %d",
            round.number,
            len(updates),
            needed,
        )
        state = ServerState(round.number, state.model, tensors, state.empty_rounds + 1)
    else:
        step = aggregate(server, round, updates, tensors)
        flat = server.method.next_weights(round, step.weights, step.statistics, updates, tensors)
        model = state.model | round.model.unflatten(flat) | step.statistics
        state = ServerState(round.number, model, tensors)
        if step.selected is not None:
            metrics |= {"selected": step.selected, "sampled": len(round.orders)}

    metrics |= server.method.measure(round, updates, tensors)
    metrics |= traffic_metrics(round, in_time)
    if missing := sum(not arrival.bytes for arrival in in_time):  # silence, or an error
        metrics["missing"] = missing
    metrics |= {"late": len(late)} | delay_metrics(delays, server.d_max, tensors)
    metrics |= measured_metrics(server, round, arrivals, tensors)
    if server.attack:
        metrics |= attack_metrics(attacking(round.orders, server.attack, server.attackers), metrics)
    return state, metrics


def attack_metrics(attackers: Collection[int], metrics: Mapping[str, Any]) -> dict[str, int]:
    counts = {"attackers": len(attackers)}
    if "selected" in metrics:
        counts["selected_attackers"] = sum(client in attackers for client in metrics["selected"])
    return counts


def accept(round: Round, arrivals: Arrivals) -> tuple[list[Update], dict[str, Any]]:
    """The sound updates, and what they report of their training. The rest are logged."""
    updates = [arrival for arrival in arrivals if isinstance(arrival, Update)]
    for arrival in arrivals:
        if isinstance(arrival, Rejection):
            log.warning(
                "round %d: dropped client %d's reply: %s",
                round.number,
                arrival.client,
                arrival.reason,
            )
    return updates, {"rejected": len(arrivals) - len(updates)} | training_metrics(updates)


def training_metrics(updates: list[Update]) -> dict[str, Any]:
    metrics = {}
    for name in ("samples", "train_seconds"):
        metrics[name] = sum(update.metrics.get(name, 0) for update in updates)
    if losses := [u.metrics["train_loss"] for u in updates if "train_loss" in u.metrics]:
        metrics["train_loss"] = sum(losses) / len(losses)
    return metrics
