"""Reads each reply, once, and decides which count and what they have cost. None is trusted."""

from contextlib import suppress
from dataclasses import replace

import torch

from fedsys.errors import Rejected
from fedsys.parts.context import Context
from fedsys.parts.state import State, select, snapshot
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
    """Decode a reply. Unless the server keeps rows, only the means hold its tensors afterwards."""
    server = round.server
    round.more_down += reply.more_down
    update = round.arrivals[client] = decode(round, client, reply)
    if not isinstance(update, Update):
        return
    if not (server.devices and _model_delay(round, update) > server.timing.deadline):
        for method in server.methods:
            method.receive(round, update)
        if not len(round.deltas):
            weight = server.aggregator.weigh(update.examples)
            round.means[DELTA].add(update.delta, weight)
            for name, values in update.statistics.items():
                round.means[name].add(values.double(), weight)
    if not len(round.deltas):
        round.arrivals[client] = replace(update, delta=round.deltas, statistics={})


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
        decoder = snapshot(select(DECODER, round.state.by_client[client]), round.deltas.device)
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
    arrivals = [round.arrivals[client] for client in sorted(round.arrivals)]
    late = _run_clock(round, arrivals) if round.server.devices else []
    arrivals = [arrival for arrival in arrivals if arrival.client not in late]
    round.updates = [arrival for arrival in arrivals if isinstance(arrival, Update)]
    for arrival in arrivals:
        if isinstance(arrival, Rejection):
            dropped = "round %d: dropped client %d's reply: %s"
            log.warning(dropped, round.number, arrival.client, arrival.reason)
    _count_work(round, arrivals)

    usable, needed = len(round.updates), round.server.timing.count_needed(len(round.jobs))
    if usable < needed:
        stays = "round %d: the model stays, as it has %d usable replies and needs %d"
        log.warning(stays, round.number, usable, needed)
    return usable >= needed


def count_passes(arrival: Update | Rejection) -> float:
    """Its work, in forward passes of a sample. The two kinds of gradient cost one each."""
    return arrival.metrics.get("passes", 3 * arrival.metrics.get("samples", 0))


def measure_seconds(round: Round) -> dict[int, float]:
    """Each device's seconds by its own clock."""
    return {
        client: arrival.metrics["train_seconds"] * round.server.devices[client].slowdown
        for client, arrival in sorted(round.arrivals.items())
        if arrival.metrics.get("train_seconds")
    }


def _model_delay(round: Round, arrival: Update | Rejection) -> float:
    """From the real bytes and the claimed work."""
    bytes_down = count_bytes(round.jobs[arrival.client].download)
    device = round.server.devices[arrival.client]
    return device.delay(bytes_down, arrival.bytes, count_passes(arrival))


def _run_clock(round: Round, arrivals: list[Update | Rejection]) -> list[int]:
    """Returns who is late. A client that failed has no delay to model."""
    answered = (arrival for arrival in arrivals if arrival.bytes or isinstance(arrival, Update))
    delays = {arrival.client: _model_delay(round, arrival) for arrival in answered}
    waited = round.server.timing.wait(delays)
    late = [client for client, delay in delays.items() if delay > waited]
    if late:
        log.warning("round %d: clients %s are over delay.d_max, and sit out", round.number, late)
    total = float(round.state.tensors.get("total_delay", 0.0)) + waited
    round.state.tensors["total_delay"] = torch.tensor(total, dtype=torch.float64)

    seconds = measure_seconds(round)
    round.metrics |= {"late": len(late), "modelled_delay": waited, "modelled_total_delay": total}
    round.metrics |= {f"modelled_device_delay/{client}": own for client, own in delays.items()}
    round.metrics["measured_seconds"] = max(seconds.values(), default=0.0)
    round.metrics |= {f"device/{client}/measured_seconds": own for client, own in seconds.items()}
    return late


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
