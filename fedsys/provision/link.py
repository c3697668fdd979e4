"""Where the devices reach the server, and the record of that in a fleet's folders."""

import json
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fedsys.errors import InputError, unknown

DEFAULT_PORTS = {"grpc": 9092, "https": 8000}
RECORD = "federation.json"


class Link(NamedTuple):
    """Where the devices reach the server, and how."""

    host: str
    port: int
    transport: str
    control_port: int
    """On the server's loopback: whoever reaches it can start a run there."""

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def to_json(self) -> bytes:
        return json.dumps(self._asdict(), indent=2).encode() + b"\n"


def parse_link(address: str, transport: str, control_port: int | None) -> Link:
    if transport not in DEFAULT_PORTS:
        raise unknown("transport", transport, DEFAULT_PORTS)
    with suppress(ValueError):
        url = urlsplit(f"//{address}")
        host, port = url.hostname or "", url.port or DEFAULT_PORTS[transport]
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", host):
            ip_address(host)
        if re.fullmatch(r"[\w.:\[\]-]+", address) and host not in ("0.0.0.0", "::"):
            return Link(host, port, transport, choose_control_port(port, transport, control_port))
    raise InputError(
        f"{address!r} is no address at which devices can reach the server. Give HOST or "
        "HOST:PORT, such as server.example.org, 192.0.2.10:9092 or [2001:db8::1]."
    )


def choose_control_port(port: int, transport: str, wanted: int | None) -> int:
    if wanted == port:
        raise InputError(f"Port {port} cannot serve both devices and control. Change one of them.")
    if wanted:
        return wanted
    if transport == "grpc" and port != DEFAULT_PORTS["https"]:
        return DEFAULT_PORTS["https"]
    return port + 1 if port < 65_535 else port - 1


def read_link(folder: Path) -> Link:
    try:
        return Link(**json.loads((folder / RECORD).read_bytes()))
    except FileNotFoundError:
        raise InputError(f"Copy {RECORD}, which `fedsys provision` wrote, into {folder}.") from None
    except (ValueError, TypeError):
        raise InputError(f"{folder / RECORD} is damaged. Copy it again.") from None
