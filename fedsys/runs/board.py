"""TensorBoard's event file.

Torch's writer has a thread and starts a file each time. This one writes at once and goes on
with the same file, which a resumed run can therefore cut back to its checkpoint.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from re import fullmatch
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

HISTOGRAM_BINS = 20
TOPICS = {
    "Learning": {
        "Accuracy": "(validation_)?accuracy",
        "Loss": "(validation_|train_)?loss",
        "Precision, recall, specificity and F1": "precision|recall|specificity|f1",
        "Clients' own accuracy": r"worst_client_accuracy|client_accuracy/\d+",
    },
    "Alarms": {
        "Ranking": "roc_auc|recall_at_1pct_false_alarms",
        "At the threshold": "alarm_recall|alarm_precision|false_alarms",
    },
    "Attacks": {
        "Attackers": "(selected_)?attackers",
        "Backdoor success": "attack_success",
    },
    "Traffic": {
        "Bytes": "bytes_(up|down)",
        "Replies not used": "rejected|missing|late",
        "Share kept by Top-κ": "kept/.*",
    },
    "Time": {
        "A round, in seconds": "modelled_delay|measured_seconds|round_seconds",
        "Devices, modelled": "modelled_device_delay/.*",
        "Devices, measured": "device/.*/measured_seconds",
    },
    "Energy": {
        "µJ per image": "(full_)?energy_uj/.*",
        "Operations": "operations/(.*accumulates|neuron_updates)",
        "Spike rates": "spike_rate/.*",
    },
}
"""Each topic's charts, with a pattern for the metrics in each."""


class Board:
    def __init__(self, folder: Path, keep_bytes: int = 0, name: str = "fedsys") -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{name}"
        with self.path.open("ab") as file:
            # After half a record, TensorBoard would read none of those that follow.
            self.kept = file.truncate(keep_bytes if keep_bytes <= file.tell() else 0)
        if not self.kept:
            self._write(file_version="brain.Event:2")

    def add(self, summary: Summary, step: int = 0) -> None:
        self._write(step=step, summary=summary)

    def add_scalars(self, step: int, metrics: Mapping[str, Any]) -> None:
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in metrics.items()
            if name != "round" and isinstance(value, int | float)
        ]
        self.add(Summary(value=values), step)

    def add_shares(self, step: int, tag: str, shares: Sequence[float]) -> None:
        """A histogram of values from 0 to 1."""
        counts, edges = np.histogram(shares, HISTOGRAM_BINS, (0, 1))
        histogram = HistogramProto(
            min=min(shares),
            max=max(shares),
            num=len(shares),
            sum=sum(shares),
            sum_squares=sum(share**2 for share in shares),
            bucket_limit=edges.tolist(),
            bucket=[0, *counts.tolist()],
        )
        self.add(Summary(value=[Summary.Value(tag=tag, histo=histogram)]), step)

    def add_image(self, step: int, tag: str, png: bytes, size: tuple[int, int]) -> None:
        image = Summary.Image(width=size[0], height=size[1], colorspace=3, encoded_image_string=png)
        self.add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def _write(self, **fields: Any) -> None:
        with self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def layout(metrics: Collection[str]) -> Summary:
    """The topics and charts in which some of these metrics appear."""
    categories = []
    for topic, patterns in TOPICS.items():
        charts = [
            layout_pb2.Chart(title=title, multiline={"tag": [f"({pattern})$"]})
            for title, pattern in patterns.items()
            if any(fullmatch(pattern, name) for name in metrics)
        ]
        categories += [layout_pb2.Category(title=topic, chart=charts)] if charts else []
    text = layout_pb2.Layout(category=categories).SerializeToString()
    value = Summary.Value(
        tag=metadata.CONFIG_SUMMARY_TAG,
        metadata=metadata.create_summary_metadata(),
        tensor=make_tensor_proto(text),
    )
    return Summary(value=[value])
