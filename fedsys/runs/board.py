"""TensorBoard's event file.

Torch's writer has a thread and starts a file each time. This one writes at once and goes on
with the same file, which a resumed run can therefore cut back to its checkpoint.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from re import escape, fullmatch
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from fedsys.evaluation.metrics import collect_own

HISTOGRAM_BINS = 20
TOPICS = {
    "Learning": {
        "Loss": "(validation_|train_|personal_)?loss",
        "Precision, recall, specificity and F1": "precision|recall|specificity|f1",
        "Errors": "root_mean_squared_error|mean_absolute_error",
        "Exact answers": "exact_match|pixel_accuracy",
        "By class": r"(average_precision|iou)/\d+",
    },
    "Privacy": {"ε": "epsilon"},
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
        "µJ by layer": "layer_energy_uj/.*",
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

    def add_histogram(self, step: int, tag: str, scores: Sequence[float]) -> None:
        """Its bins go from 0 to 1, or as far beyond as the scores do."""
        counts, edges = np.histogram(scores, HISTOGRAM_BINS, (min(0, *scores), max(1, *scores)))
        histogram = HistogramProto(
            min=min(scores),
            max=max(scores),
            num=len(scores),
            sum=sum(scores),
            sum_squares=sum(score * score for score in scores),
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


def layout(metrics: Mapping[str, Any], headline: str) -> Summary:
    """The topics and charts in which some of these metrics appear."""
    score = headline.removeprefix("personal_")
    tag = escape(score)
    own = (name.partition("/")[0] for name in collect_own([metrics], headline))
    topics = TOPICS | {
        "Learning": {
            score.replace("_", " ").capitalize(): f"(validation_|personal_)?{tag}",
            **TOPICS["Learning"],
            "The global model, by client": rf"worst_client_{tag}|client_{tag}/\d+",
            "Clients' own models": f"(worst_|worst_tenth_)?personal_{tag}(_std)?",
        },
        "Logged": {name: f"{escape(name)}(/.*)?" for name in own},
    }
    categories = []
    for topic, patterns in topics.items():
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
