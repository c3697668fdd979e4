"""Reports each round as it ends: to metrics.jsonl, TensorBoard, run.log and the terminal."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

from PIL.Image import Image

from fedsys.evaluation.metrics import (
    client_accuracies,
    collect_own,
    describe,
    format_score,
    list_doubts,
)
from fedsys.runs.board import Board, layout
from fedsys.runs.checkpoint import Checkpoint
from fedsys.runs.confusion import pack_confusion
from fedsys.runs.folder import RunFolder
from fedsys.system.files import sync, write_atomically
from fedsys.system.sheets import encode_png
from fedsys.system.terminal import log, printable

SECONDS_BETWEEN_LINES = 5
MAX_OWN_METRICS = 20
TOTALS = ("samples", "bytes_up", "bytes_down", "rejected", "round_seconds", "measured_seconds")


class LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the run stops at its next write, with a message and no traceback."""


@contextmanager
def write_log(folder: RunFolder) -> Iterator[None]:
    with closing(LogFile(folder.path / "run.log", "a", "utf-8", errors="backslashreplace")) as file:
        log.addHandler(file)
        try:
            yield
        finally:
            log.removeHandler(file)


class Recorder:
    """Goes on from a checkpoint: whatever was recorded after that is dropped."""

    def __init__(
        self, folder: RunFolder, rounds: int, checkpoint: Checkpoint, headline: str
    ) -> None:
        self.headline = headline
        self.folder = folder
        self.rounds = rounds
        self.first = checkpoint.round + 1
        kept = [row for row in folder.rounds() if row["round"] <= checkpoint.round]
        write_atomically(folder.metrics, b"".join(map(_line, kept)))
        write_atomically(folder.headline, headline.encode(), durably=False)
        self.board = Board(folder.path / "tensorboard", checkpoint.board_bytes)
        self._grouped = bool(self.board.kept) and any(headline in row for row in kept)
        if not self.board.kept:  # it is new, or was lost or cut short
            for row in kept:
                self._plot(row)
        self._warm = self._last_line = self._last_round = time.monotonic()

    def record(self, metrics: dict[str, Any], pictures: Mapping[str, Image] | None = None) -> None:
        now = time.monotonic()
        metrics["round_seconds"] = now - self._last_round
        self._last_round = now
        with self.folder.metrics.open("ab") as file:
            file.write(_line(metrics))
        self._plot(metrics)
        for tag, picture in (pictures or {}).items():
            png = encode_png(picture)
            self.board.add_image(metrics["round"], tag, png, picture.size)
            if path := {"esc": self.folder.heatmaps, "masks": self.folder.masks}.get(tag):
                write_atomically(path, png, durably=False)
        self._show_progress(metrics)

    def flush(self) -> int:
        """Make the records outlast a power cut. Returns the length of TensorBoard's file."""
        sync(self.folder.metrics)
        sync(self.board.path)
        return self.board.path.stat().st_size

    def finish(
        self,
        split: str,
        about: dict[str, Any],
        as_paper: bool = False,
        guarantee: str = "",
    ) -> None:
        rows = self.folder.rounds()
        whole = (name for name in TOTALS if all(name in row for row in rows))
        totals = {
            name: sum(row[name] for row in rows) for name in whole if len(rows) == self.rounds
        }
        self.folder.save_summary({"split": split, "metrics": rows[-1], "totals": totals} | about)
        classes = about["classes"]
        scores = "no device sent a score"
        if rows[-1].keys() & {"loss", "personal_loss"}:
            scores = describe(rows[-1], classes, as_paper, self.headline)
        count = sum(map(sum, rows[-1].get("confusion", ())))
        log.info(
            "On %s %s %s: %s",
            f"{count:,}" if count else "the",
            split,
            "rows" if "columns" in about else "images" if count else "samples",
            scores,
        )
        own = collect_own(rows, self.headline).items()
        if said := [
            f"{n} {format_score(n, v)}" for n, v in own if isinstance(v, int | float | None)
        ]:
            more = ", and more in metrics.jsonl" * (len(said) > MAX_OWN_METRICS)
            log.info("Logged metrics: %s%s.", printable(", ".join(said[:MAX_OWN_METRICS])), more)
        if guarantee:
            log.info("%s", guarantee)
        for doubt in list_doubts(rows[-1], classes):
            log.warning("Warning: %s", doubt)
        log.info("The run is in %s", self.folder.path)

    def _plot(self, metrics: dict[str, Any]) -> None:
        self.board.add_scalars(metrics["round"], metrics)
        if self.headline in metrics and not self._grouped:  # only such a round has every metric
            self.board.add(layout(metrics, self.headline))
            self._grouped = True
        score = self.headline.removeprefix("personal_")
        for name in (score, f"personal_{score}"):
            if scores := client_accuracies(metrics, name):
                self.board.add_histogram(metrics["round"], f"client_{name}", scores)

    def _show_progress(self, metrics: dict[str, Any]) -> None:
        done = metrics["round"]
        now = time.monotonic()
        pace = (now - self._warm) / max(done - self.first, 1)
        if done == self.first:
            self._warm = now  # the first round also starts workers and compiles kernels
        elif self.headline not in metrics and now - self._last_line < SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        parts = [f"round {done:{len(str(self.rounds))}}/{self.rounds}"]
        parts.append(f"{timedelta(seconds=round(pace * (self.rounds - done)))} left")
        if "train_loss" in metrics:
            parts.append(f"train loss {metrics['train_loss']:.3f}")
        if self.headline in metrics:
            loss = metrics["personal_loss" if self.headline.startswith("personal_") else "loss"]
            score = format_score(self.headline, metrics[self.headline], digits=1)
            parts.append(f"loss {loss:.3f}   {self.headline} {score}")
        log.info("   ".join(parts))


def _line(metrics: dict[str, Any]) -> bytes:
    return json.dumps(pack_confusion(metrics)).encode() + b"\n"
