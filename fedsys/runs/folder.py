"""The files that a run leaves."""

import json
import platform
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedsys.errors import InputError
from fedsys.paths import expanded
from fedsys.updates import State

FORMAT = 1
LIBRARIES = ("fedsys", "flwr", "ray", "torch", "spikingjelly", "numba", "numpy")
CONTENTS = (
    "config.yaml",
    "metrics.jsonl",
    "summary.json",
    "model.safetensors",
    "tensorboard",
    "clients",
    "run.log",
    "engine.log",
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, out: Path | None, name: str, config: dict[str, Any]) -> Self:
        """A new run in `out`, or else under runs/. Nothing that is there is ever overwritten."""
        try:
            out = out or fresh_folder(Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}"))
            folder = cls(expanded(out).absolute())
            folder.path.mkdir(parents=True, exist_ok=True)
            if taken := [item for item in CONTENTS if (folder.path / item).exists()]:
                raise InputError(
                    f"{folder.path} already holds a run ({taken[0]}). Choose another --out."
                )
            with folder.config.open("x", encoding="utf-8") as file:  # one of two racers wins
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
        except OSError as error:
            raise InputError(
                f"Cannot write {error.filename}: {error.strerror}. Choose another --out."
            ) from None
        return folder

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def clients(self) -> Path:
        """What the clients remember, while the run goes on."""
        return self.path / "clients"

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")

    def save_model(self, state: State, task: dict[str, Any]) -> None:
        """`task` is what it takes, beside the config, to build the network without its data."""
        self._write("model.safetensors", save(state, {"task": json.dumps(task)}))

    def load_model(self) -> tuple[State, dict[str, Any]]:
        self.summary()
        path = self.path / "model.safetensors"
        try:
            with safe_open(path, "pt") as file:
                state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                return state, json.loads((file.metadata() or {})["task"])
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from None

    def save_summary(self, summary: dict[str, Any]) -> None:
        versions = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
        head = {"format": FORMAT, "versions": {"python": platform.python_version()} | versions}
        self._write("summary.json", json.dumps(head | summary, indent=2).encode() + b"\n")

    def summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        try:
            summary: dict[str, Any] = json.loads(path.read_bytes())
            newer = summary["format"] > FORMAT
        except OSError:
            raise InputError(
                f"{self.path} holds no finished run: it has no summary.json. Give the folder "
                "that `fedsys run` named at its end."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Copy it again.") from None
        if newer:
            raise InputError(
                f"{self.path} has format {summary['format']}, and this fedsys reads up to "
                f"{FORMAT}. Upgrade fedsys."
            )
        return summary

    def _write(self, name: str, data: bytes) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_bytes(data)
        partial.replace(self.path / name)


def fresh_folder(wanted: Path) -> Path:
    """Make that folder, or the first of NAME-2, NAME-3, ... that nobody else has made."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        path = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
