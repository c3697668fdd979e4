"""Reads each reply, once, and decides which count and what they have cost. None is trusted."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from fedsys.errors import Rejected
from fedsys.parts.context import Context
from fedsys.parts.state import State, select, snapshot
from fedsys.round.clock import advance_clock, model_flight, read_clock
from fedsys.round.server import Round
from fedsys.system.terminal import log
from fedsys.updates.replies import (
    Rejection,
    Reply,
    Update,
    check_count,
    check_logs,
    check_metrics,
    count_bytes,
)
from fedsys.updates.uplink import Uplink

DECODER = "codec/"
"""What the codec's tensors begin with, among those that the server keeps for a client."""
DELTA = ""
"""The name of the deltas' running mean."""


def receive(round: Round, client: int, reply: Reply) -> None:
    """Decode a reply. If it is known to count, only the means or the rows hold its tensors."""
    round.more_down += reply.more_down
    update = round.arrivals[client] = decode(round, client, reply)
    if isinstance(update, Update) and round.server.timing.waits_for_all:
        if model_flight(round, update).fate == "arrives":
            _accept(round, update)
        if not round.server.keeps_rows:
            round.arrivals[client] = replace(update, delta=round.deltas, statistics={})


def _accept(round: Round, update: Update) -> None:
    server = round.server
    for method in server.methods:
        method.receive(round, update)
    if not server.keeps_rows:
        weight = server.aggregator.weigh(update.examples)
        round.means[DELTA].add(update.delta, weight)
        for name, values in update.statistics.items():
            round.means[name].add(values.double(), weight)


def decode(round: Round, client: int, reply: Reply) -> Update | Rejection:
    try:
        return _decode_or_reject(round, client, reply)
    except Rejected as reason:
        claims: dict[str, float] = {}
        with suppress(Rejected):
            claims = check_metrics(reply.metrics, round.limits[1])
        return Rejection(client, str(reason), claims, reply.bytes)


def _decode_or_reject(round: Round, client: int, reply: Reply) -> Update:
    if reply.problem:
        raise Rejected(reply.problem)
    max_examples, max_samples = round.limits
    examples = check_count(reply.metrics.get(round.server.examples_key), max_examples)

    job = round.jobs[client]
    decoder: State = {}
    if job.codec:  # a copy, which is kept only if the update counts
        decoder = snapshot(select(DECODER, round.state.by_client[client]), round.model.flat.device)
    context = replace(round.context, tensors=decoder, key=(job.codec_key,), client=client)
    uplink = Uplink(context, job.codec)
    delta, statistics = uplink.unpack(reply.arrays)
    extras = uplink.unpack_extras(reply.arrays, round.extras)
    metrics = check_metrics(reply.metrics, max_samples)
    logged = check_logs(reply.metrics)

    shown = None
    if reply.uncompressed is not None:
        shown, _ = Uplink(Context(round.model)).unpack(reply.uncompressed)
    if len(round.deltas):
        delta = round.deltas[round.rows[client]].copy_(delta)
    return Update(
        client, examples, delta, statistics, metrics, reply.bytes, extras, shown, decoder, logged
    )


def admit(round: Round) -> bool:
    """Set the round's updates and their metrics. Returns whether there are enough for a step."""
    server = round.server
    round.ended.sort(key=lambda flight: flight.client)
    round.arrivals = {flight.client: flight.arrival for flight in round.ended}
    round.updates = [update for flight in round.ended if (update := flight.deliver(round.number))]
    if not server.timing.waits_for_all:
        _discount_stale(round)
    arrivals = [flight.arrival for flight in round.ended if flight.fate == "arrives"]
    for arrival in arrivals:
        if isinstance(arrival, Rejection):
            dropped = "round %d: dropped client %d's reply: %s"
            log.warning(dropped, round.number, arrival.client, arrival.reason)
    if server.devices:
        _count_time(round)
    _count_work(round, arrivals)

    asked = 0 if round.is_ready else min(len(round.due), round.cohort or len(round.due))
    usable, needed = len(round.updates), server.turnout.count_needed(asked)
    if usable < needed:
        stays = "round %d: the model stays, as it has %d usable replies and needs %d"
        log.warning(stays, round.number, usable, needed)
    return usable >= needed


def _discount_stale(round: Round) -> None:
    """Δ ← s(τ)·Δ, before the rule. It notes each client's share, as the mean would give it."""
    rule, updates = round.server.aggregator, round.updates
    with round.context.lend(round.server.timing, "timing") as timing:
        factors = [float(timing.weigh(update.staleness)) for update in updates]
    total = sum(rule.weigh(update.examples) for update in updates)
    for update, factor in zip(updates, factors, strict=True):
        update.delta.mul_(factor)
        _accept(round, update)
        round.metrics[f"model_share/{update.client}"] = factor * rule.weigh(update.examples) / total
    if updates and timing.keeps_late:
        round.metrics["staleness"] = fmean(update.staleness for update in updates)


def measure_seconds(round: Round) -> dict[int, float]:
    """Each device's seconds by its own clock."""
    return {
        client: arrival.metrics["train_seconds"] * round.server.devices[client].slowdown
        for client, arrival in sorted(round.arrivals.items())
        if arrival.metrics.get("train_seconds")
    }


def _count_time(round: Round) -> None:
    metrics, deadline = round.metrics, round.server.turnout.deadline
    if over := [f.client for f in round.ended if f.fate == "late" and (f.delay or 0) > deadline]:
        log.warning("round %d: clients %s are over delay.d_max, and sit out", round.number, over)
    fates = Counter(flight.fate for flight in round.ended)
    if fates["dropped"]:
        metrics["dropped_out"] = fates["dropped"]
    advance_clock(round.state, round.waited)
    metrics |= {"late": fates["late"], "modelled_delay": round.waited}
    metrics["modelled_total_delay"] = read_clock(round.state)
    timed = (flight for flight in round.ended if flight.delay is not None)
    metrics |= {f"modelled_device_delay/{flight.client}": flight.delay for flight in timed}

    seconds = measure_seconds(round)
    metrics["measured_seconds"] = max(seconds.values(), default=0.0)
    metrics |= {f"device/{client}/measured_seconds": own for client, own in seconds.items()}


def _count_work(round: Round, arrivals: list[Update | Rejection]) -> None:
    metrics, updates = round.metrics, round.updates
    metrics["rejected"] = len(arrivals) - len(updates)
    if missing := sum(isinstance(a, Rejection) and not a.bytes for a in arrivals):
        metrics["missing"] = missing
    metrics["bytes_up"] = sum(arrival.bytes for arrival in arrivals)
    downloads = (count_bytes(job.download) for job in round.jobs.values())
    metrics["bytes_down"] = sum(downloads) + round.more_down
    for name in ("samples", "train_seconds"):
        metrics[name] = sum(update.metrics.get(name, 0) for update in updates)
    if losses := [u.metrics["train_loss"] for u in updates if "train_loss" in u.metrics]:
        metrics["train_loss"] = sum(losses) / len(losses)
    for update in updates:
        for name, value in update.logged.items():
            round.of_clients.add(name, value)
