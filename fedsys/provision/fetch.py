"""Copies a run's folder from the server. A stock SuperLink has nothing for `flwr pull`."""

import subprocess
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from fedsys.errors import InputError, RunError


def fetch(source: str, out: Path | None = None) -> Path:
    """Copy [USER@]HOST:RUN over SSH. The folder appears whole, or not at all."""
    host, _, path = source.rpartition(":")
    name = PurePosixPath(path).name
    if not host or name in ("", ".."):
        raise InputError(f"{source!r} should be like server.example.org:/opt/fedsys/runs/fire.")
    out = out or Path("runs", name)
    if out.exists():
        raise InputError(f"{out} exists. Choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        copy = Path(scratch, "run").absolute()
        if subprocess.run(["scp", "-r", "-p", "--", source, copy]).returncode:
            raise RunError(f"scp could not copy {source}. Its reason is above.")
        if not (copy / "config.yaml").exists():
            raise InputError(f"{source} is no run's folder: it has no config.yaml.")
        copy.rename(out)
    return out
