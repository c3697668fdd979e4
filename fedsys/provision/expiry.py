"""Warns in good time of certificates that are about to expire."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fedsys.errors import InputError
from fedsys.provision.keys import REPLACED, read_certificate

NOTICE = timedelta(days=180)
RENEW = "Run `fedsys fleet renew` on the server."


def expiry_warnings(folder: Path) -> Iterator[str]:
    """For the folder of a server or of a device. Any other folder has none."""
    is_server = (folder / "server.crt").exists()
    if when := _expiry(folder / "server.crt"):
        yield f"The server's certificate {when}. {RENEW}"
    if when := _expiry(folder / "ca.crt"):
        remedy = RENEW if is_server else f"{RENEW} Then copy its ca.crt to this device."
        yield f"The authority's certificate {when}. {remedy}"
    for earlier in sorted(folder.glob(f"{REPLACED}/ca-*.crt")):
        if when := _expiry(earlier):
            yield f"The devices' copy of the authority's certificate {when}. {hand_out(earlier)}"


def hand_out(earlier: Path) -> str:
    return f"Copy the server's ca.crt to every device, restart them, and delete {earlier}."


def _expiry(path: Path) -> str | None:
    try:
        end = read_certificate(path).not_valid_after_utc
    except InputError:  # there is none, or it is someone else's. Flower names one it cannot use
        return None
    left = end - datetime.now(UTC)
    if left > NOTICE:
        return None
    return f"{'expires' if left > timedelta() else 'expired'} on {end:%Y-%m-%d}"
