"""The files that a run leaves."""

import json
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedsys.errors import InputError
from fedsys.parts.state import State, checksum, snapshot
from fedsys.runs.confusion import unpack_confusion
from fedsys.system.files import write_atomically
from fedsys.system.hardware import CPU
from fedsys.system.terminal import log

FORMAT = 3
LIBRARIES = ("fedsys", "flwr", "ray", "torch", "spikingjelly", "numba", "numpy")
CONTENTS = ["config.yaml", "metrics.jsonl", "summary.json", "model.safetensors", "sweep.json"]
CONTENTS += ["tensorboard", "checkpoint", "heatmaps.png", "parts.json", "run.log", "engine.log"]
CONTENTS += ["masks.png"]
EARLIER_SUMMARY = "earlier-summary.json"
PERSONAL = "personal"
CONTENTS += ["devices.json", EARLIER_SUMMARY, PERSONAL]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.headline = path / "headline.txt"
        """For the report of a run that has no summary yet, as it may not import the task."""
        self.model = path / "model.safetensors"
        self.heatmaps = path / "heatmaps.png"
        self.masks = path / "masks.png"
        self.checkpoint = path / "checkpoint" / "server.safetensors"
        self.clients = path / "checkpoint" / "clients"
        """What the simulated clients remember."""
        self.by_client = path / "checkpoint" / "by-client"
        """What the server remembers of each client."""

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    def contents(self) -> list[str]:
        """What a new run would overwrite."""
        return [name for name in CONTENTS if (self.path / name).exists()]

    def save_config(self, config: dict[str, Any]) -> None:
        write_atomically(self.config, config_text(config))

    def save_parts(self, digests: dict[str, str]) -> None:
        write_atomically(
            self.path / "parts.json", json.dumps({"format": FORMAT} | digests).encode()
        )

    def parts(self) -> dict[str, str]:
        path = self.path / "parts.json"
        return read_versioned(path) if path.exists() else {}

    def rounds(self) -> list[dict[str, Any]]:
        """Each round's metrics, without a last line that is still being written.

        A large confusion matrix is whole only in the last one.
        """
        rows: list[dict[str, Any]] = []
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        for number, line in enumerate(lines, 1):
            try:
                rows += [json.loads(line)] if line.strip() else []
            except ValueError:
                if number < len(lines):
                    raise InputError(
                        f"{self.metrics}, line {number} is damaged. Copy it again."
                    ) from None
        return rows[:-1] + [unpack_confusion(row) for row in rows[-1:]]

    def save_model(self, state: State, task: dict[str, Any]) -> None:
        """`task` is what it takes, beside the config, to build the network without its data."""
        save_tensors(self.model, state, "task", task)

    def save_own(self, round: int, client: int, own: State) -> None:
        """The tensors in which a client's own model differs from the global one of that round."""
        path = self.path / PERSONAL / str(round) / f"{client}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        save_tensors(path, own, PERSONAL, {"checksum": checksum(own)})

    def list_own(self) -> set[int]:
        """The clients whose own models are here."""
        return {int(path.stem) for path in self.path.glob(f"{PERSONAL}/*/[0-9]*.safetensors")}

    def load_own(self, round: int, client: int) -> State:
        path = self.path / PERSONAL / str(round) / f"{client}.safetensors"
        own, about = load_tensors(path, PERSONAL)
        if about["checksum"] != checksum(own):
            raise InputError(f"{path} is damaged: its checksum is wrong. Copy it again.")
        return own

    def load_model(self) -> tuple[State, dict[str, Any]]:
        summary = self.summary()
        loaded = load_tensors(self.model, "task")
        if not self.finished:
            log.warning(
                "%s has more rounds to go. This is the model with which it finished before.",
                self.path,
            )
        elif summary.get("model_checksum") not in (None, crc32(self.model.read_bytes())):
            raise InputError(f"{self.model} is damaged: its checksum is wrong. Copy it again.")
        return loaded

    def save_summary(self, summary: dict[str, Any]) -> None:
        """After the model. It marks the run as finished."""
        head = {"format": FORMAT, "versions": versions()}
        tail = {"model_checksum": crc32(self.model.read_bytes())}
        text = json.dumps(head | summary | tail, indent=2) + "\n"
        write_atomically(self.path / "summary.json", text.encode())
        (self.path / EARLIER_SUMMARY).unlink(missing_ok=True)
        for earlier in self.path.glob(f"{PERSONAL}/[0-9]*"):
            if earlier.name != str(summary["metrics"]["round"]):
                shutil.rmtree(earlier)

    def reopen(self) -> None:
        """The run is to go further. Until it ends again, its finished model stays in use."""
        if self.finished:
            (self.path / "summary.json").replace(self.path / EARLIER_SUMMARY)

    def summary(self) -> dict[str, Any]:
        """Of the last time that the run finished."""
        for name in ("summary.json", EARLIER_SUMMARY):
            if (self.path / name).exists():
                return read_versioned(self.path / name)
        raise InputError(
            f"{self.path} holds no finished run: it has no summary.json. Give the folder "
            "that `fedsys run` named at its end, or finish the run with --resume."
        )


def versions() -> dict[str, str]:
    """Those of Python, and of the libraries that decide a result."""
    installed = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    return {"python": platform.python_version()} | installed


def config_text(config: dict[str, Any]) -> bytes:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        return check_format(path, json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Copy it again.") from None


def check_format(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    if fields["format"] > FORMAT:
        raise InputError(
            f"{path} has format {fields['format']}, and this fedsys reads up to {FORMAT}. "
            "Upgrade fedsys."
        )
    return fields


def save_tensors(path: Path, state: State, key: str, fields: dict[str, Any]) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in snapshot(state, CPU).items()}
    write_atomically(path, save(tensors, {key: json.dumps(fields)}))


def load_tensors(path: Path, key: str) -> tuple[State, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return state, json.loads((file.metadata() or {})[key])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from None


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make the folder, and be its one writer. The system drops the lock if this process dies."""
    lock = FileLock(folder / ".lock", timeout=1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another process is writing {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise cannot_write(folder, error) from None
    try:
        yield
    finally:
        lock.release()


def fresh_folder(wanted: Path) -> Path:
    """Make that folder, or the first of NAME-2, NAME-3, ... that nobody else has made."""
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            path = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise cannot_write(wanted, error) from None
    return path


def cannot_write(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {folder}: {error.strerror}. Choose another --out.")
