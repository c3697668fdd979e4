"""The server's time, on a board whose own clock may be anything.

A SuperLink refuses a call that is stamped over 5 seconds ahead of it, or 305 behind.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from threading import Thread

from fedsys.runtime.patches.supernode import Server
from fedsys.system.terminal import log

RETRY_SECONDS = 2
RESET_SECONDS = 60
"""Between readings of the server's time. A quartz drifts by seconds in a day."""
NOTICEABLE = timedelta(seconds=5)
UNTIMELY = ("certificate is not yet valid", "certificate has expired")


class ServerClock:
    def __init__(self) -> None:
        self._reading: tuple[datetime, float] | None = None
        self._said = ""

    def now(self) -> datetime:
        """It runs on from the last reading, so it does not jump when the device's clock is set."""
        if not self._reading:
            return datetime.now(UTC)
        told, at = self._reading
        return told + timedelta(seconds=time.monotonic() - at)

    def follow(self, server: Server, patient: bool) -> None:
        """Read the server's time, and go on doing so. If `patient`, wait until it can be read."""
        while True:
            try:
                self._read(server)
                break
            except ConnectionError as error:
                if not (self._explain(str(error), server) and patient):
                    break  # Flower gets the same error, and reports it
            time.sleep(RETRY_SECONDS)
        Thread(target=self._keep_reading, args=[server], daemon=True).start()

    def _keep_reading(self, server: Server) -> None:
        while True:
            time.sleep(RESET_SECONDS)
            with suppress(ConnectionError):
                self._read(server)

    def _read(self, server: Server) -> None:
        told = server.time()
        if told is None:
            return
        # The time was told before it arrived, so it errs on the side that the server forgives.
        self._reading = (told, time.monotonic())
        ahead = datetime.now(UTC) - told
        if abs(ahead) < NOTICEABLE:
            self._said = ""
        elif not self._said.startswith("This device's clock is"):
            way = "ahead of" if ahead > timedelta() else "behind"
            self._say(
                f"This device's clock is {abs(ahead).total_seconds():,.0f} s {way} the server's. "
                "That is allowed for."
            )

    def _explain(self, reason: str, server: Server) -> bool:
        """Whether waiting can mend it."""
        if any(words in reason for words in UNTIMELY):
            self._say(
                f"By this device's clock it is {datetime.now(UTC):%Y-%m-%d}, when the server's "
                "certificate is not valid. The device joins once its clock is right. If it is, "
                "run `fedsys fleet renew` on the server."
            )
        elif "certificate" in reason.lower() or "handshake failed" in reason.lower():
            return False
        else:
            self._say(f"Waiting for the server at {server.address}.")
        return True

    def _say(self, text: str) -> None:
        if text != self._said:
            log.warning("%s", text)
        self._said = text
