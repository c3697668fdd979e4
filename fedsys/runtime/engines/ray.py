"""Starts Flower's Ray engine, and ends all of it whatever happens."""

import logging
import socket

from fedsys.errors import InputError
from fedsys.runs.folder import RunFolder
from fedsys.runtime.engines.process import reports_of

log = logging.getLogger("fedsys")


def run(folder: RunFolder, address: str | None) -> None:
    """The simulation's process reads the experiment from the folder."""
    with reports_of("fedsys.runtime.engines.simulation", {}, folder.path, address) as reports:
        for report in reports:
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
