"""Reports each round as it ends: to metrics.jsonl, TensorBoard, run.log and the terminal."""

import logging
import time
from datetime import timedelta
from typing import Any, Self

from torch.utils.tensorboard import SummaryWriter

from fedsys.runs.folder import RunFolder

log = logging.getLogger("fedsys")
SECONDS_BETWEEN_LINES = 5


class Recorder:
    def __init__(self, folder: RunFolder, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds
        self.board = SummaryWriter(str(folder.path / "tensorboard"))
        self.totals = dict.fromkeys(("samples", "bytes_up", "bytes_down", "rejected"), 0)
        self._log_file = logging.FileHandler(folder.path / "run.log", encoding="utf-8")
        self._started = self._warm = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        log.addHandler(self._log_file)
        return self

    def __exit__(self, *error: object) -> None:
        log.removeHandler(self._log_file)
        self._log_file.close()
        self.board.close()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def record(self, metrics: dict[str, Any]) -> None:
        self.folder.append_metrics(metrics)
        for name, value in metrics.items():
            if name != "round" and isinstance(value, int | float):
                self.board.add_scalar(name, value, metrics["round"])
        self.board.flush()
        for name in self.totals:
            self.totals[name] += metrics[name]
        self._show_progress(metrics)

    def _show_progress(self, metrics: dict[str, Any]) -> None:
        done, now = metrics["round"], time.monotonic()
        pace = (now - self._warm) / max(done - 1, 1)
        if done == 1:
            self._warm = now  # round 1 also starts workers and compiles kernels
        elif "accuracy" not in metrics and now - self._last_line < SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        parts = [f"round {done:{len(str(self.rounds))}}/{self.rounds}"]
        parts.append(f"{timedelta(seconds=round(pace * (self.rounds - done)))} left")
        if "train_loss" in metrics:
            parts.append(f"train loss {metrics['train_loss']:.3f}")
        if "accuracy" in metrics:
            parts.append(f"loss {metrics['loss']:.3f}   accuracy {metrics['accuracy']:.1%}")
        log.info("   ".join(parts))
