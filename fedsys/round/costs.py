"""What a round has cost, in bytes and in time."""

from collections.abc import Sequence

import torch

from fedsys.parts.state import State
from fedsys.round.clock import Work
from fedsys.round.server import Server
from fedsys.round.types import Round
from fedsys.updates import Rejection, Update
from fedsys.updates.replies import size_of

Arrivals = Sequence[Update | Rejection]
PACE = "pace/"


def delays_of(server: Server, round: Round, arrivals: Arrivals) -> dict[int, float]:
    """Each device's modelled seconds, from its real bytes and the work that it claims."""
    return {
        arrival.client: server.devices[arrival.client].delay(_work(round, arrival))
        for arrival in arrivals
        if arrival.bytes  # a client that failed has no delay to model
    }


def delay_metrics(delays: dict[int, float], d_max: float, tensors: State) -> dict[str, float]:
    """A round takes max min(d_n, d_max).   (XSFL, Eq. 13)"""
    delay = min(max(delays.values(), default=0.0), d_max)
    total = float(tensors.get("total_delay", 0.0)) + delay
    tensors["total_delay"] = torch.tensor(total, dtype=torch.float64)
    metrics = {"modelled_delay": delay, "modelled_total_delay": total}
    return metrics | {f"modelled_device_delay/{client}": d for client, d in delays.items()}


def traffic_metrics(round: Round, arrivals: Arrivals) -> dict[str, float]:
    return {
        "bytes_up": sum(arrival.bytes for arrival in arrivals),
        "bytes_down": sum(map(size_of, round.downloads.values())),
    }


def measured_metrics(
    server: Server, round: Round, arrivals: Arrivals, tensors: State
) -> dict[str, float]:
    """Each device's seconds by its own clock, and the longest. A pace is those of one pass."""
    seconds = {}
    for arrival in arrivals:
        if claimed := arrival.metrics.get("train_seconds"):
            seconds[arrival.client] = claimed * server.devices[arrival.client].slowdown
            if server.keeps_paces and (passes := _work(round, arrival).passes) >= 1:
                pace = torch.tensor(seconds[arrival.client] / passes, dtype=torch.float64)
                earlier = tensors.get(f"{PACE}{arrival.client}", pace).cpu()
                # A quicker round is believed at once, as the first also warms up.
                tensors[f"{PACE}{arrival.client}"] = pace.minimum((pace + earlier) / 2)
    metrics = {f"device/{client}/measured_seconds": own for client, own in seconds.items()}
    return {"measured_seconds": max(seconds.values(), default=0.0)} | metrics


def paces_of(clients: list[int], tensors: State) -> dict[int, float]:
    return {c: float(tensors[f"{PACE}{c}"]) for c in clients if f"{PACE}{c}" in tensors}


def _work(round: Round, arrival: Update | Rejection) -> Work:
    scattered = not round.orders[arrival.client].budget.by_layer
    return Work(
        size_of(round.downloads[arrival.client]),
        arrival.bytes,
        arrival.metrics.get("samples", 0),
        arrival.metrics.get("trained_share", 1) if scattered else 1,
        arrival.metrics.get("fisher_samples", 0),
        arrival.metrics.get("reach", 1),
    )
