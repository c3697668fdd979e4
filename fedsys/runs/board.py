"""TensorBoard's event file.

Torch's writer has a thread and starts a file each time. This one writes at once and goes on
with the same file, which a resumed run can therefore cut back to its checkpoint.
"""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

HISTOGRAM_BINS = 20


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
