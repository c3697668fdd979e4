"""Reports each round as it ends: to metrics.jsonl, TensorBoard, run.log and the terminal."""

import logging
import time
from datetime import timedelta
from typing import Any, Self

import numpy as np
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from fedsys.data import Images
from fedsys.runs.folder import RunFolder
from fedsys.runs.metrics import describe
from fedsys.runs.panels import Classifier

log = logging.getLogger("fedsys")
SECONDS_BETWEEN_LINES = 5
HEATMAPS = 6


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

    def record(self, metrics: dict[str, Any]) -> None:
        self.folder.append_metrics(metrics)
        for name, value in metrics.items():
            if name != "round" and isinstance(value, int | float):
                self.board.add_scalar(name, value, metrics["round"])
        self.board.flush()
        for name in self.totals:
            self.totals[name] += metrics[name]
        self._show_progress(metrics)

    def show_heatmaps(self, number: int, classifier: Classifier, images: Images) -> None:
        """A few pictures, the same in every round, above their combined ESC maps."""
        columns = []
        for pixels in images.thinned(HEATMAPS).pixels:
            picture = Image.fromarray(pixels.squeeze()).convert("RGB")
            ((_, panel),) = classifier.panels(picture, features=0)
            columns.append(np.vstack([np.asarray(picture), np.asarray(panel)]))
        self.board.add_image("esc", np.hstack(columns), number, dataformats="HWC")

    def finish(self, metrics: dict[str, Any], split: str) -> None:
        totals = self.totals | {"seconds": time.monotonic() - self._started}
        self.folder.save_summary({"split": split, "metrics": metrics, "totals": totals})
        scores = describe(metrics) if "loss" in metrics else "no device sent a score"
        log.info("On the %s images: %s", split, scores)
        log.info("The run is in %s", self.folder.path)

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
