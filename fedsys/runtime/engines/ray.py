"""Starts Flower's Ray engine, and ends all of it whatever happens."""

import socket
from contextlib import AbstractContextManager
from pathlib import Path

from fedsys.errors import InputError
from fedsys.runtime.engines.process import RayProcess, start_engine
from fedsys.system.terminal import log


def start_simulation(address: str | None) -> AbstractContextManager[RayProcess]:
    return start_engine("fedsys.runtime.engines.simulation", address)


def run(engine: RayProcess, folder: Path) -> None:
    """The simulation's process reads the experiment from the folder."""
    for report in engine.reports({}, folder):
        log.log(report["level"], "%s", report["text"])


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
