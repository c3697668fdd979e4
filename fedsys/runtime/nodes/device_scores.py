"""Evaluation by the devices, for a server that has no test data."""

import logging
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict

from fedsys.evaluation.metrics import from_confusion
from fedsys.runtime.nodes.fleet import Fleet
from fedsys.updates import Rejected, checks
from fedsys.updates.packing import MAX_EXAMPLES

log = logging.getLogger("fedsys")


def score_on_devices(
    fleet: Fleet, arrays: ArrayRecord, config: ConfigRecord, classes: int
) -> dict[str, Any]:
    """The metrics of all their held-out images together. Empty if no device could score any."""
    content = RecordDict({"arrays": arrays, "config": config})
    messages = [Message(content, node, MessageType.EVALUATE) for node in fleet.clients]
    confusion, total_loss, scored = np.zeros((classes, classes), np.int64), 0.0, 0
    for reply in sorted(
        fleet.exchange(messages), key=lambda r: fleet.clients[r.metadata.src_node_id]
    ):
        try:
            counts, loss = _read(reply, classes)
        except Rejected as reason:
            log.warning(
                "No score from client %d: %s", fleet.clients[reply.metadata.src_node_id], reason
            )
        else:
            confusion += counts
            total_loss += loss * int(counts.sum())
            scored += 1
    if not scored:
        return {}
    loss = total_loss / int(confusion.sum())
    return {"loss": loss, "scored_by": scored} | from_confusion(confusion)


def _read(reply: Message, classes: int) -> tuple[np.ndarray, float]:
    if reply.has_error():
        raise Rejected(f"{(reply.error.reason or '')[-300:]!r}")
    metrics = checks.only(reply.content.metric_records, "metrics")
    counts, reported = (
        np.array(metrics.get("confusion", []), float),
        checks.checked_metrics(metrics),
    )
    if not counts.size:
        raise Rejected("it has too few images to hold any out")
    if counts.shape != (classes**2,) or not (counts >= 0).all() or "loss" not in reported:
        raise Rejected("its confusion matrix or its loss makes no sense")
    checks.checked_count(float(counts.round().sum()), MAX_EXAMPLES)
    return counts.round().astype(np.int64).reshape(classes, classes), reported["loss"]
