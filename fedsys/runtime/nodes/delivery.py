"""The final model, as the server sends it and as a device keeps it."""

import json
import re
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from fedsys.files import flush_folder, sync
from fedsys.runs.folder import RunFolder

FILES = ("config.yaml", "model.safetensors", "summary.json")
LATEST = "latest"


def model_files(folder: RunFolder) -> dict[str, bytes]:
    """Enough for `fedsys predict`. The summary says nothing of other devices or of the data."""
    summary = folder.summary()
    metrics = summary["metrics"]
    brief = {key: summary[key] for key in ("format", "versions", "split", "classes")}
    brief["metrics"] = {
        key: metrics[key] for key in ("round", "loss", "accuracy") if key in metrics
    }
    files = {name: (folder.path / name).read_bytes() for name in FILES}
    return files | {"summary.json": json.dumps(brief, indent=2).encode() + b"\n"}


def install_model(models: Path, run: str, files: dict[str, bytes]) -> None:
    """Write a new folder under `models`, and then turn the link `latest` to it.

    Whenever the power fails, `latest` is a whole model, the old or the new. Earlier ones stay.
    """
    digest = sha256(b"".join(files[name] for name in FILES)).hexdigest()[:8]
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", run)[:60]
    target = models / f"{plain}-{digest}"
    models.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=models) as scratch:
        folder = Path(scratch, "model")
        link = Path(scratch, LATEST)
        folder.mkdir()
        for name in FILES:
            (folder / name).write_bytes(files[name])
            sync(folder / name)
        try:
            folder.rename(target)
        except OSError:
            if not target.is_dir():  # if it is, the same model has come before
                raise
        flush_folder(models)
        link.symlink_to(target.name)
        link.replace(models / LATEST)
    flush_folder(models)
