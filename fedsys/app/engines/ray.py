"""Starts Flower's Ray engine, and ends all of it whatever happens."""

import json
import logging
import socket
import subprocess

from fedsys.app.engines.child import child
from fedsys.errors import InputError, RunError
from fedsys.runs.folder import RunFolder

log = logging.getLogger("fedsys")


def run(folder: RunFolder, address: str | None) -> None:
    """The driver reads the experiment from the folder, and reports in lines of JSON."""
    engine_log = folder.path / "engine.log"
    with (
        engine_log.open("ab") as noise,
        child(
            "fedsys.app.engines.driver",
            folder.path,
            env={"RAY_ADDRESS": address} if address else {},
            stdout=subprocess.PIPE,
            stderr=noise,
        ) as driver,
    ):
        for line in driver.stdout or ():
            report = json.loads(line)
            if "level" in report:
                log.log(report["level"], "%s", report["text"])
            elif report["error"]:
                raise RunError(report["error"])
            else:
                return
        raise RunError(f"Flower's Ray engine stopped before the end. See {engine_log}")


def check_address(address: str) -> None:
    """Ray itself would try for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Give the HOST:PORT that "
            "`ray start --head` printed."
        ) from None
